package pump

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// streamPair is the portable engine's pair. Holding mu is having its turn.
type streamPair struct {
	engine *Portable
	// settled closes once the opening bytes are delivered, or never will be.
	settled chan struct{}
	settle  sync.Once
	// writingTo says that a write to a side has begun, and has yet to take the turn with its result.
	writingTo [2]atomic.Bool

	mu sync.Mutex
	course
	owner      Owner
	conns      [2]net.Conn
	pending    []byte
	uncounted  int
	cancelDial context.CancelFunc
	timer      *time.Timer
	// drained says that a side has no more bytes to give, in good order or not.
	drained [2]bool
	// endInDoubt says that a side's EOF waits for the result of a write to it.
	endInDoubt [2]bool
}

func (p *streamPair) Do(task func()) {
	go p.onTurn(task)
}

func (p *streamPair) onTurn(task func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase < leaving {
		task()
	}
}

func (p *streamPair) LocalAddr() netip.AddrPort { return AddrPort(p.conns[Peer].LocalAddr()) }
func (p *streamPair) Pause()                    { p.phase = paused }

func (p *streamPair) Discard(n int) []byte {
	p.pending = p.pending[n:]
	return p.pending
}

func (p *streamPair) SetDeadline(in time.Duration) {
	p.deadline = clock() + in
	p.arm()
}

func (p *streamPair) arm() {
	if at := p.nextCheck(*p.engine.timeouts.Load()); at != 0 {
		p.checkIn(at - clock())
	}
}

func (p *streamPair) checkIn(wait time.Duration) {
	if p.timer == nil {
		p.timer = time.AfterFunc(wait, func() { p.onTurn(p.check) })
	} else {
		p.timer.Reset(wait)
	}
}

func (p *streamPair) check() {
	now := clock()
	if p.writingTo[Peer].Load() || p.writingTo[Backend].Load() {
		p.noteStall(now)
	}
	switch {
	case p.phase == forwarding && now >= p.silenceLimit(*p.engine.timeouts.Load()):
		p.noteSilence()
		p.end()
	case p.deadline != 0 && now >= p.deadline:
		p.deadline = 0
		p.owner.Expired()
	}
	if p.phase < leaving {
		p.arm()
	}
}

// servePeer is the life of the goroutine that reads from the peer.
func (p *streamPair) servePeer() {
	peer := p.conns[Peer]
	buf := make([]byte, smallBufferSize)
	n, err := peer.Read(buf)
	for p.gather(buf[:n], err) {
		if n = 0; err != nil || p.full() {
			break
		}
		n, err = peer.Read(buf)
	}
	<-p.settled

	p.mu.Lock()
	phase := p.phase
	p.mu.Unlock()
	switch phase {
	case forwarding:
		p.relay(Peer, buf, n, err)
	case leaving:
		p.linger()
	}
}

// gather takes the result of a read, unless the pair is past its opening.
func (p *streamPair) gather(data []byte, err error) (more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase > paused {
		return false
	}
	p.pending = append(p.pending, data...)
	if p.phase == opening && len(data) > 0 {
		p.owner.Received(p.pending)
	}
	switch {
	case p.phase > paused || err == nil:
	case errors.Is(err, io.EOF):
		p.owner.PeerFinished()
	default:
		p.noteBroken(Peer, err, clock())
		p.end()
	}
	return p.phase <= paused
}

// full reports that a waiting peer has sent as much as we keep for it.
func (p *streamPair) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == paused && len(p.pending) >= copyBufferSize
}

func (p *streamPair) Dial(addr netip.AddrPort) error {
	ctx, cancel := context.WithCancel(context.Background())
	p.cancelDial = cancel
	p.engine.running.Go(func() {
		conn, err := DialTCP(ctx, addr)
		p.mu.Lock()
		defer p.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			if err == nil {
				conn.Close()
			}
		case err != nil:
			p.CancelDial()
			p.owner.Dialed(netip.AddrPort{}, err)
		default:
			p.CancelDial()
			p.conns[Backend] = conn
			p.owner.Dialed(AddrPort(conn.LocalAddr()), nil)
		}
	})
	return nil
}

func (p *streamPair) CancelDial() {
	if p.cancelDial != nil {
		p.cancelDial()
		p.cancelDial = nil
	}
	if backend := p.conns[Backend]; backend != nil && p.phase == paused {
		backend.Close()
		p.conns[Backend] = nil
	}
}

func (p *streamPair) Forward(prefix []byte) {
	first := slices.Concat(prefix, p.pending)
	p.phase, p.pending, p.uncounted, p.lastActive = forwarding, nil, len(prefix), clock()
	p.arm()
	p.engine.running.Go(func() {
		writer := streamWriter{pair: p, from: Peer}
		writer.write(first)
		p.markSettled()
	})
	p.engine.running.Go(func() { p.relay(Backend, make([]byte, smallBufferSize), 0, nil) })
}

func (p *streamPair) markSettled() { p.settle.Do(func() { close(p.settled) }) }

func (p *streamPair) Detach() (net.Conn, error) {
	p.retire()
	return p.conns[Peer], nil
}

func (p *streamPair) Close(farewell []byte) {
	if farewell == nil || p.writingTo[Peer].Load() { // It would land amid the backend's bytes.
		p.release()
		return
	}
	p.CancelDial()
	if backend := p.conns[Backend]; backend != nil {
		backend.Close()
	}
	peer, reading := p.conns[Peer], p.phase == forwarding
	patient := p.engine.farewells.Add(1) <= maxFarewells && !reading
	p.phase, p.pending = leaving, nil
	_ = peer.SetDeadline(time.Now().Add(farewellGrace))
	p.engine.running.Go(func() {
		_, _ = peer.Write(farewell) // A peer that has gone needs no farewell.
		closeWrite(peer)
		if !patient {
			p.leave()
		}
		p.markSettled()
	})
}

// linger lets a refused peer read its farewell and close first.
func (p *streamPair) linger() {
	_, _ = io.CopyN(io.Discard, p.conns[Peer], copyBufferSize)
	p.leave()
}

func (p *streamPair) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release()
}

// end closes a pair that has ended by itself.
func (p *streamPair) end() {
	if p.resetting() {
		for _, conn := range p.conns {
			if abortable, ok := conn.(interface{ SetLinger(int) error }); ok {
				_ = abortable.SetLinger(0)
			}
		}
	}
	p.release()
	p.owner.Ended(p.ending, p.detail)
}

func (p *streamPair) release() {
	if p.phase == closed {
		return
	}
	p.retire()
	for _, conn := range p.conns {
		if conn != nil {
			conn.Close()
		}
	}
}

func (p *streamPair) retire() {
	if p.phase == leaving {
		p.engine.farewells.Add(-1)
	}
	p.phase, p.pending = closed, nil
	p.CancelDial()
	if p.timer != nil {
		p.timer.Stop()
	}
	p.markSettled()
	p.engine.forget(p)
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // A failure shows in the other direction's read.
	}
}
