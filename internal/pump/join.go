package pump

import (
	"context"
	"net"
	"net/netip"
)

// Outcome says how a joined pair ended.
type Outcome struct {
	// Ending is zero if the context ended the pair.
	Ending Ending
	// Detail is the error behind a reset, and may be nil.
	Detail error
	// Dropped counts the bytes that came from one side and never reached the other.
	Dropped uint64
}

// Join forwards between two open connections until the pair ends or ctx does,
// and closes both. It sends the backend early first. HungUp is as that of an [Owner].
func (e *Portable) Join(ctx context.Context, peer, backend net.Conn, early []byte, hungUp func()) Outcome {
	j := &joinOwner{hungUp: hungUp, ended: make(chan struct{})}
	p := e.serve(peer, func(p *portablePair) Owner {
		p.conns[Backend], p.pending = e.Wrap(backend), early
		for side, conn := range p.conns {
			p.taken[side].Store(conn.Queues().Taken)
		}
		p.Forward(nil)
		return j
	})
	if p == nil {
		backend.Close()
		return Outcome{}
	}
	select {
	case <-j.ended:
	case <-ctx.Done():
	case <-e.stopped:
	}
	p.onTurn(func() {
		j.Dropped = p.Abort()
		p.Close(nil)
	})
	return j.Outcome
}

// joinOwner owns a pair that is open from the start, so only its end is news.
type joinOwner struct {
	Outcome
	// Whoever joins a pair counts its bytes, so nothing reads these.
	own, shared Tally
	hungUp      func()
	ended       chan struct{}
}

func (*joinOwner) Received([]byte)              {}
func (*joinOwner) PeerFinished()                {}
func (*joinOwner) Dialed(netip.AddrPort, error) {}
func (*joinOwner) Expired()                     {}

func (j *joinOwner) HungUp() { j.hungUp() }

func (j *joinOwner) Tallies() (own, shared *Tally) { return &j.own, &j.shared }

func (j *joinOwner) Ended(ending Ending, detail error, dropped uint64) {
	j.Ending, j.Detail, j.Dropped = ending, detail, dropped
	close(j.ended)
}
