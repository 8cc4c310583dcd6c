package pump

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Choice                                     Reason
// Reads are copied until one fills 64 KiB    Splicing costs more than copying below about that
// A flow makes one move in a round           No flow can keep the loop to itself
// Moves are short while messages pass        Large moves are the cheapest, but a message waits behind one
// Bulk goes last, and 1 MiB of it a round    A message's wait does not grow with the number of streams
// A pipe is borrowed only for bytes in it    An unprivileged user gets few large pipes; without one, a flow copies
const (
	// moveSize is the most that one flow moves at once.
	moveSize = 1 << 20
	// Within messageGap of a small message another is likely, so moves are short.
	smallMessage = 4 << 10
	messageGap   = 300 * time.Microsecond
	// fullSpliceCredit is how many small splices in a row send a flow back to copying.
	fullSpliceCredit = 4
)

// forward makes one move each way, and queues the pair if there is more.
func (p *pair) forward() {
	p.move(Peer)
	p.move(Backend)
	if p.closing() {
		for side := range sides {
			if p.broken[side] { // It gets no more events, and a read of it never waits.
				p.legs[side].readable, p.legs[side].hungUp = true, true
			}
		}
		p.endIfOver()
		if p.phase == closed {
			return
		}
		if p.finished[Peer] && p.finished[Backend] { // One side is slow, and the other need not wait for its FIN.
			shutdown(p.legs[Peer].fd, unix.SHUT_WR)
			shutdown(p.legs[Backend].fd, unix.SHUT_WR)
			p.inspectSoon()
		}
		p.arm()
	}
	if p.canMove(Peer) || p.canMove(Backend) {
		p.loop.enqueue(p)
	}
}

func (l *leg) holding() bool { return l.backlog != nil || l.pipe != nil }

func (l *leg) held() int {
	if l.pipe != nil {
		return len(l.backlog.bytes()) + l.pipe.held
	}
	return len(l.backlog.bytes())
}

func (p *pair) canMove(from Side) bool {
	source, to := &p.legs[from], from.other()
	if source.holding() || source.blocked {
		return p.legs[to].writable || p.broken[to]
	}
	return source.readable && !p.drained[from]
}

// move delivers what the flow holds, or else reads once and delivers that.
// Nothing is read while anything is held, which is the back-pressure.
func (p *pair) move(from Side) {
	if !p.canMove(from) {
		return
	}
	source := &p.legs[from]
	source.blocked = false
	switch allowance := p.legs[from.other()].upkeep.allowance(); {
	case p.broken[from.other()]:
		p.discard(from)
	case source.holding():
		p.flush(from)
	case allowance == 0:
		p.peekOnce(from)
	case allowance >= copyBufferSize && source.spliceCredit > 0:
		p.spliceOnce(from, allowance)
	default:
		p.copyOnce(from, min(allowance, copyBufferSize))
	}
}

// read fills up to size bytes of the loop's buffer from one side.
func (p *pair) read(from Side, size int, flags uintptr) (int, unix.Errno) {
	leg := &p.legs[from]
	n, errno := receive(leg.fd, p.loop.buffer[:size], flags)
	// A short read emptied the socket, but a FIN behind it gets no new event.
	if errno == unix.EAGAIN || errno == 0 && n < size && !leg.hungUp {
		leg.readable = false
	}
	return n, errno
}

// readFlow is read for a pair that is forwarding. It deals with any end of the stream.
func (p *pair) readFlow(from Side, size int, flags uintptr) []byte {
	n, errno := p.read(from, size, flags)
	switch {
	case errno == unix.EAGAIN:
	case errno != 0:
		p.drained[from] = true
		p.noteBroken(from, errno, p.loop.now)
	case n > 0:
		return p.loop.buffer[:n]
	case p.noteEOF(from, p.loop.now) && !p.finished[from.other()]: // Otherwise the close that follows says it.
		shutdown(p.legs[from.other()].fd, unix.SHUT_WR)
		p.inspectSoon()
		p.arm()
	}
	return nil
}

// discard keeps reading for a side that has broken, or else a sender that reads
// only between its writes would never take its own last bytes.
func (p *pair) discard(from Side) {
	p.discarded += uint64(p.legs[from].held())
	p.dropHeld(&p.legs[from])
	p.discarded += uint64(len(p.readFlow(from, copyBufferSize, unix.MSG_TRUNC)))
}

func (p *pair) copyOnce(from Side, size int) {
	data, source := p.readFlow(from, size, 0), &p.legs[from]
	if data == nil {
		return
	}
	// Bytes that came with a FIN leave with it too, which saves a packet.
	var flags uintptr
	if source.hungUp && !p.anyBroken() && len(data) < size {
		flags = unix.MSG_MORE
	}
	sent, errno := send(p.legs[from.other()].fd, data, flags)
	source.backlog = source.backlog.extended(data[p.noteWrite(from, sent, errno):])
	p.noteCopy(from, len(data))
}

// peekOnce serves a flow for which the budget has no room. It takes from the
// kernel only what the other side has accepted, so a stall leaves it holding nothing.
func (p *pair) peekOnce(from Side) {
	data, source := p.readFlow(from, copyBufferSize, unix.MSG_PEEK), &p.legs[from]
	if data == nil {
		return
	}
	sent, errno := send(p.legs[from.other()].fd, data, 0)
	sent = p.noteWrite(from, sent, errno)
	if sent < len(data) {
		source.readable, source.blocked = true, true
	}
	if sent > 0 {
		_, _ = receive(source.fd, data[:sent], unix.MSG_TRUNC) // They are there, as the peek showed.
		p.noteCopy(from, sent)
	}
}

func (p *pair) noteCopy(from Side, n int) {
	source := &p.legs[from]
	source.spliceCredit = 0
	if n == copyBufferSize {
		source.spliceCredit = fullSpliceCredit
	} else if n <= smallMessage {
		p.loop.lastMessage = p.loop.now
	}
	p.noteRead(from, n)
}

func (p *pair) noteRead(from Side, n int) {
	if !p.prompt {
		p.considerBatching(from, n)
		p.considerGathering(from, n)
	}
	source := &p.legs[from]
	source.unreviewed += int32(n)
	if source.unreviewed >= smallMove {
		p.reviewBuffers(from, n)
	}
}

func (p *pair) SetPrompt(prompt bool) {
	p.prompt = prompt
	if !prompt || p.phase != forwarding {
		return
	}
	p.setGathered(Peer, false)
	p.setGathered(Backend, false)
	if p.batching() {
		p.stopBatching()
		p.loop.batched = slices.DeleteFunc(p.loop.batched, func(other *pair) bool { return other == p })
	}
}

func (l *loop) moveLimit() int {
	if l.now-l.lastMessage < messageGap {
		return copyBufferSize
	}
	return moveSize
}

func (p *pair) spliceOnce(from Side, allowance int) {
	source := &p.legs[from]
	pipe := p.loop.pipes.borrow(p.loop.now)
	if pipe == nil {
		p.copyOnce(from, copyBufferSize)
		return
	}
	n, errno := splice(source.fd, pipe.writeFD, min(allowance, p.loop.moveLimit()))
	if errno == 0 && n > 0 {
		// A short splice may only mean a full pipe, so the socket stays readable.
		source.spliceCredit--
		if n >= copyBufferSize/2 {
			source.spliceCredit = fullSpliceCredit
		}
		p.loop.spliced += n
		pipe.held, source.pipe = n, pipe
		p.flush(from)
		p.noteRead(from, n)
		return
	}
	p.loop.pipes.giveBack(pipe, p.loop.now)
	switch errno {
	case unix.EAGAIN:
		source.readable = false
	case unix.EINTR:
	case 0, unix.EINVAL, unix.ENOSYS, unix.ENOMEM, unix.EPERM:
		// The end of the stream, or no splicing to be had: a plain read settles both.
		source.spliceCredit = 0
	default:
		p.drained[from] = true
		p.noteBroken(from, errno, p.loop.now)
	}
}

func (p *pair) flush(from Side) {
	source, target := &p.legs[from], p.legs[from.other()].fd
	if source.backlog != nil {
		n, errno := send(target, source.backlog.bytes(), 0)
		source.backlog = source.backlog.consumed(p.noteWrite(from, n, errno))
		return
	}
	n, errno := splice(source.pipe.readFD, target, source.pipe.held)
	source.pipe.held -= p.noteWrite(from, n, errno)
	if source.pipe.held == 0 {
		p.loop.pipes.giveBack(source.pipe, p.loop.now)
		source.pipe = nil
	} else if errno == 0 {
		p.recoverFailure(from.other())
	}
}

// recoverFailure follows a short splice to a side. A splice is several writes,
// and if a later one meets a reset, the kernel reports only the bytes before it.
// The socket would then read as if it had closed in good order.
func (p *pair) recoverFailure(side Side) {
	leg := &p.legs[side]
	if tcpInfo(leg.fd).State != unix.BPF_TCP_CLOSE {
		return
	}
	failure := socketError(uintptr(leg.fd))
	if failure == nil && leg.hungUp { // Its FIN came first.
		failure = unix.EPIPE
	}
	p.noteBroken(side, cmp.Or(failure, error(unix.ECONNRESET)), p.loop.now)
}

// noteWrite accounts for a write of from's bytes, and returns how many went.
func (p *pair) noteWrite(from Side, n int, errno unix.Errno) int {
	switch errno {
	case 0:
		p.noteDelivered(from, n, p.loop.now)
		p.inspectSoon()
		return n
	case unix.EAGAIN:
		p.legs[from.other()].writable = false
	case unix.EINTR:
	default:
		p.noteBroken(from.other(), errno, p.loop.now)
	}
	return 0
}
