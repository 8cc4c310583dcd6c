package pump

import (
	"net"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pair is the tuned engine's pair. This file has its life before and after
// forwarding; flow_linux.go has the forwarding.
type pair struct {
	lifecycle
	loop       *loop
	batch      *batch // nil until the pair first streams, to keep idle ones small
	legs       [2]leg
	checkAt    instant // zero unless in the loop's timers
	inspectAt  instant // zero while nothing has been written since the sockets were found empty
	timerIndex int32
	slot       int32
	queued     bool
	prompt     bool
}

// leg is one socket, and the bytes on their way from it to the other.
type leg struct {
	fd  int
	tag int32 // zero while there is no socket
	// Epoll reports only changes, so these remember what it last said.
	readable, writable, hungUp bool
	// blocked says that bytes wait in the socket for the other side to take them.
	blocked bool
	// spliceCredit is positive while the flow's reads are large.
	spliceCredit int8
	// unreviewed counts the bytes read since the flow's buffers were reviewed.
	unreviewed int32
	// upkeep is nil until the socket has been busy or stalled, to keep idle pairs small.
	upkeep  *upkeep
	backlog *backlog
	pipe    *pipe
	trickle trickleMeter
	stream  streamMeter
}

func (p *pair) attach(side Side, fd int) error {
	p.loop.lastTag++
	if p.loop.lastTag == 0 {
		p.loop.lastTag++
	}
	leg := &p.legs[side]
	leg.fd, leg.tag = fd, p.loop.lastTag
	leg.readable, leg.writable, leg.hungUp = false, false, false
	return p.loop.poller.add(fd, leg.events(), p.token(side), leg.tag)
}

// rewatch raises an event for whatever is ready now.
func (p *pair) rewatch(side Side) {
	p.loop.poller.change(p.legs[side].fd, p.legs[side].events(), p.token(side), p.legs[side].tag)
}

func (l *leg) events() uint32 {
	events := uint32(unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLET)
	if !l.trickle.gathered {
		events |= unix.EPOLLIN
	}
	return events
}

func (p *pair) token(side Side) int32 { return p.slot<<1 | int32(side) }

func (p *pair) closeLeg(side Side) {
	leg := &p.legs[side]
	if leg.tag != 0 {
		closeFD(leg.fd)
	}
	leg.tag = 0
	p.dropHeld(leg)
	if leg.upkeep != nil {
		leg.upkeep.release()
	}
}

func (p *pair) dropHeld(leg *leg) {
	if leg.pipe != nil {
		p.loop.pipes.giveBack(leg.pipe, p.loop.now)
	}
	leg.backlog.recycle()
	leg.pipe, leg.backlog = nil, nil
}

func (p *pair) handle(side Side, events uint32) {
	leg := &p.legs[side]
	hungUp := events&(unix.EPOLLRDHUP|unix.EPOLLHUP|unix.EPOLLERR) != 0
	leg.hungUp = leg.hungUp || hungUp
	leg.readable = leg.readable || hungUp || events&unix.EPOLLIN != 0
	leg.writable = leg.writable || events&unix.EPOLLOUT != 0

	var failure error
	if events&unix.EPOLLERR != 0 {
		failure = socketError(uintptr(leg.fd))
	}
	switch {
	case p.phase == forwarding:
		if failure != nil {
			p.noteBroken(side, failure, p.loop.now)
		}
		// Bulk waits until the round's small messages are through.
		if p.legs[Peer].spliceCredit > 0 || p.legs[Backend].spliceCredit > 0 {
			p.loop.enqueue(p)
		} else if !p.queued {
			p.advance()
		}
	case p.phase == refusing:
		p.advance()
	case side == Backend:
		p.finishDial(failure)
	case failure != nil:
		p.failOpening(failure)
	default:
		p.advance()
	}
}

// advance takes one step in whatever the pair is doing.
func (p *pair) advance() {
	switch p.phase {
	case opening, paused:
		p.readOpening()
	case forwarding:
		p.forward()
	case refusing:
		p.linger()
	}
}

// readOpening reads the opening bytes. Once paused, the rest waits in the kernel.
func (p *pair) readOpening() {
	peer := &p.legs[Peer]
	if p.phase == opening && peer.readable {
		n, errno := p.read(Peer, copyBufferSize, 0)
		switch {
		case errno == unix.EAGAIN:
		case errno != 0:
			p.failOpening(errno)
		case n == 0:
			peer.readable = false
			p.owner.PeerFinished()
		default:
			peer.backlog = peer.backlog.extended(p.loop.buffer[:n])
			p.owner.Received(peer.backlog.bytes())
			if p.phase == opening && peer.readable {
				p.loop.enqueue(p)
			}
		}
	}
	if p.phase == paused && peer.hungUp {
		p.owner.PeerFinished()
	}
}

func (p *pair) failOpening(err error) {
	p.noteBroken(Peer, err, p.loop.now)
	p.end(0)
}

func (p *pair) Do(task func()) {
	p.loop.post(func() {
		if p.phase < refusing {
			task()
		}
	})
}

func (p *pair) LocalAddr() netip.AddrPort { return localAddr(p.legs[Peer].fd) }
func (p *pair) Pause()                    { p.phase = paused }
func (p *pair) CancelDial()               { p.closeLeg(Backend) }

func (p *pair) Discard(n int) []byte {
	peer := &p.legs[Peer]
	peer.backlog = peer.backlog.consumed(n)
	return peer.backlog.bytes()
}

func (p *pair) SetDeadline(in time.Duration) {
	p.deadline = clock() + in
	p.loop.checkBy(p, p.deadline)
}

func (p *pair) arm() {
	p.loop.checkBy(p, earliest(p.inspectAt, p.nextCheck(p.loop.timeouts, p.loop.now)))
}

// check runs when the pair's timer fires, which may be early.
func (p *pair) check() {
	now := p.loop.now
	if p.inspectAt != 0 && now >= p.inspectAt {
		p.inspect()
	}
	if p.phase == forwarding {
		p.endIfOver()
	}
	switch {
	case p.phase == closed || p.deadline == 0 || now < p.deadline:
	case p.phase == refusing:
		p.release()
	default:
		p.deadline = 0
		p.owner.Expired()
	}
	if p.phase != closed {
		p.arm()
	}
}

func (p *pair) Dial(addr netip.AddrPort) error {
	fd, err := connect(addr, p.loop.timeouts.Unresponsive)
	if err != nil {
		return err
	}
	if err := p.attach(Backend, fd); err != nil {
		p.closeLeg(Backend)
		return err
	}
	return nil
}

func (p *pair) finishDial(failure error) {
	if failure != nil {
		p.closeLeg(Backend)
		p.owner.Dialed(netip.AddrPort{}, os.NewSyscallError("connect", failure))
		return
	}
	p.owner.Dialed(localAddr(p.legs[Backend].fd), nil)
	if p.phase == forwarding {
		p.forward()
	}
}

func (p *pair) Forward(prefix []byte) {
	if peer := &p.legs[Peer]; len(prefix) > 0 {
		hello := peer.backlog
		peer.backlog = (*backlog)(nil).extended(prefix).extended(hello.bytes())
		hello.recycle()
	}
	p.phase, p.uncounted, p.lastActive = forwarding, len(prefix), p.loop.now
	p.arm()
}

func (p *pair) Detach() (net.Conn, error) {
	peer := &p.legs[Peer]
	p.loop.poller.remove(peer.fd)
	file := os.NewFile(uintptr(peer.fd), "peer")
	defer file.Close()
	peer.tag = 0
	p.release()
	return net.FileConn(file)
}

func (p *pair) Close(refusal []byte) {
	if refusal == nil {
		p.release()
		return
	}
	p.closeLeg(Backend)
	peer := &p.legs[Peer]
	_, _ = send(peer.fd, refusal, 0) // It fits, as nothing was sent before it.
	shutdown(peer.fd, unix.SHUT_WR)
	peer.backlog.recycle()
	p.phase, p.owner, p.inspectAt, peer.backlog, peer.readable = refusing, nil, 0, nil, true
	patient := p.loop.engine.lingering.Add(1) <= maxLingering
	p.SetDeadline(refusalLinger)
	p.linger()
	if !patient {
		p.release()
	}
}

// linger discards what a refused peer still sends, until it closes.
func (p *pair) linger() {
	n, errno := p.read(Peer, copyBufferSize, 0)
	switch {
	case errno == unix.EAGAIN:
	case errno != 0 || n == 0:
		p.release()
	case p.legs[Peer].readable:
		p.loop.enqueue(p)
	}
}

func (p *pair) backlogs() (b backlogs) {
	for side := range sides {
		b[side].Queues, b[side].held = sendQueue(p.legs[side].fd), p.legs[side].held()
	}
	return b
}

func (p *pair) endIfOver() {
	if b := p.backlogs(); p.isOver(&b, p.loop.timeouts, p.loop.now) {
		p.end(p.abort(&b))
	}
}

func (p *pair) Abort() uint64 {
	if p.phase != forwarding {
		return 0
	}
	b := p.backlogs()
	return p.abort(&b)
}

func (p *pair) abort(b *backlogs) uint64 {
	for side := range sides {
		if !p.drained[side] {
			b[side].Unread = queueLength(p.legs[side].fd, unix.SIOCINQ)
		}
	}
	dropped, reset := p.losses(b, p.loop.now)
	for side := range sides {
		if reset[side] {
			resetOnClose(p.legs[side].fd)
		}
	}
	return dropped
}

// end closes a pair that has ended by itself.
func (p *pair) end(dropped uint64) {
	p.owner.Ended(p.ending, p.detail, dropped)
	p.release()
}

// release closes the descriptors and does nothing more, so a socket
// that another process also holds is unharmed.
func (p *pair) release() {
	switch p.phase {
	case closed:
		return
	case refusing:
		p.loop.engine.lingering.Add(-1)
	}
	p.phase = closed
	p.closeLeg(Peer)
	p.closeLeg(Backend)
	p.loop.forget(p)
}
