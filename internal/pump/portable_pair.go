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

	"github.com/meshgate/meshgate/internal/resource"
)

// portablePair is the portable engine's pair. Holding mu is having its turn.
type portablePair struct {
	engine *Portable
	// settled closes once the opening bytes are delivered, or never will be.
	settled chan struct{}
	settle  sync.Once
	// writingTo says that a write to a side has begun, and has yet to take the turn with its result.
	writingTo [2]atomic.Bool
	// held counts the bytes from each side that a write has yet to report as delivered.
	held [2]atomic.Int32
	// taken follows each side's [Queues.Taken], as the reads return.
	taken [2]atomic.Int64

	mu sync.Mutex
	lifecycle
	conns      [2]Conn
	pending    []byte
	cancelDial context.CancelFunc
	timer      *resource.Timer
	// eofPending says that a side's EOF waits for the result of a write to it.
	eofPending [2]bool
}

func (p *portablePair) Do(task func()) {
	p.engine.tasks.Add(1)
	go func() {
		defer p.engine.tasks.Add(-1)
		p.onTurn(task)
	}()
}

func (p *portablePair) onTurn(task func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase < refusing {
		task()
	}
}

func (p *portablePair) LocalAddr() netip.AddrPort { return AddrPort(p.conns[Peer].LocalAddr()) }
func (p *portablePair) Pause()                    { p.phase = paused }

// SetPrompt has nothing to do, as this engine never waits for more bytes.
func (*portablePair) SetPrompt(bool) {}

func (p *portablePair) Discard(n int) []byte {
	p.pending = p.pending[n:]
	return p.pending
}

func (p *portablePair) SetDeadline(in time.Duration) {
	p.deadline = clock() + in
	p.arm()
}

func (p *portablePair) arm() {
	now := clock()
	if at := p.nextCheck(*p.engine.timeouts.Load(), now); at != 0 {
		p.checkIn(at - now)
	}
}

func (p *portablePair) checkIn(wait time.Duration) {
	if p.timer == nil {
		p.timer = resource.AfterFunc(wait, func() { p.onTurn(p.check) })
	} else {
		p.timer.Reset(wait)
	}
}

func (p *portablePair) check() {
	if p.phase == forwarding {
		p.endIfOver()
	}
	if p.phase < refusing && p.deadline != 0 && clock() >= p.deadline {
		p.deadline = 0
		p.owner.Expired()
	}
	if p.phase < refusing {
		p.arm()
	}
}

// servePeer is the life of the goroutine that reads from the peer.
func (p *portablePair) servePeer() {
	buf := make([]byte, smallBufferSize)
	n, err := p.read(Peer, buf)
	for p.noteOpening(buf[:n], err) {
		n = 0
		if err != nil || p.full() {
			break
		}
		n, err = p.read(Peer, buf)
	}
	<-p.settled

	p.mu.Lock()
	phase := p.phase
	p.mu.Unlock()
	switch phase {
	case forwarding:
		p.copyFlow(Peer, buf, n, err)
	case refusing:
		p.linger()
	}
}

// noteOpening takes the result of a read, unless the pair is past its opening.
func (p *portablePair) noteOpening(data []byte, err error) (more bool) {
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
		p.end(0)
	}
	return p.phase <= paused
}

// full reports that a waiting peer has sent as much as we keep for it.
func (p *portablePair) full() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.phase == paused && len(p.pending) >= copyBufferSize
}

func (p *portablePair) Dial(addr netip.AddrPort) error {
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
			p.conns[Backend] = p.engine.Wrap(conn)
			p.owner.Dialed(AddrPort(conn.LocalAddr()), nil)
		}
	})
	return nil
}

func (p *portablePair) CancelDial() {
	if p.cancelDial != nil {
		p.cancelDial()
		p.cancelDial = nil
	}
	if backend := p.conns[Backend]; backend != nil && p.phase == paused {
		backend.Close()
		p.conns[Backend] = nil
	}
}

func (p *portablePair) Forward(prefix []byte) {
	first := slices.Concat(prefix, p.pending)
	p.phase, p.pending, p.uncounted, p.lastActive = forwarding, nil, len(prefix), clock()
	p.arm()
	p.engine.running.Go(func() {
		writer := flowWriter{pair: p, from: Peer}
		writer.write(first)
		p.markSettled()
	})
	p.engine.running.Go(func() { p.copyFlow(Backend, make([]byte, smallBufferSize), 0, nil) })
}

func (p *portablePair) markSettled() { p.settle.Do(func() { close(p.settled) }) }

func (p *portablePair) Detach() (net.Conn, error) {
	p.retire()
	return p.conns[Peer], nil
}

func (p *portablePair) Close(refusal []byte) {
	if refusal == nil || p.writingTo[Peer].Load() { // It would land amid the backend's bytes.
		p.release()
		return
	}
	p.CancelDial()
	if backend := p.conns[Backend]; backend != nil {
		backend.Close()
	}
	peer, reading := p.conns[Peer], p.phase == forwarding
	patient := p.engine.lingering.Add(1) <= maxLingering && !reading
	p.phase, p.pending = refusing, nil
	_ = peer.SetDeadline(time.Now().Add(refusalLinger))
	p.engine.running.Go(func() {
		_, _ = peer.Write(refusal) // A peer that has gone needs no refusal.
		_ = peer.CloseWrite()
		if !patient {
			p.leave()
		}
		p.markSettled()
	})
}

// linger lets a refused peer read its refusal and close first.
func (p *portablePair) linger() {
	_, _ = io.CopyN(io.Discard, p.conns[Peer], copyBufferSize)
	p.leave()
}

func (p *portablePair) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release()
}

func (p *portablePair) backlogs() (b backlogs) {
	for side := range sides {
		b[side].Queues = p.conns[side].Queues()
		onTheWay := max(b[side].Taken-p.taken[side].Load(), 0) // A read has them, and has yet to return.
		b[side].held = int(onTheWay) + int(p.held[side].Load())
	}
	return b
}

func (p *portablePair) endIfOver() {
	b, now := p.backlogs(), clock()
	if p.isOver(&b, *p.engine.timeouts.Load(), now) && (!p.anyBroken() || now >= p.lastActive+resetDelay) {
		p.end(p.Abort())
	}
}

func (p *portablePair) Abort() uint64 {
	if p.phase != forwarding {
		return 0
	}
	b := p.backlogs()
	dropped, reset := p.losses(&b, clock())
	for side := range sides {
		if reset[side] {
			_ = p.conns[side].SetLinger(0) // One that cannot be reset can only be closed.
		}
	}
	return dropped
}

// end closes a pair that has ended by itself.
func (p *portablePair) end(dropped uint64) {
	p.owner.Ended(p.ending, p.detail, dropped)
	p.release()
}

func (p *portablePair) release() {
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

func (p *portablePair) retire() {
	if p.phase == refusing {
		p.engine.lingering.Add(-1)
	}
	p.phase, p.pending = closed, nil
	p.CancelDial()
	if p.timer != nil {
		p.timer.Stop()
	}
	p.markSettled()
	p.engine.forget(p)
}
