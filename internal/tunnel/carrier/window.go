package carrier

import (
	"sync"
	"time"
)

// QUIC gives every stream the same largest window, so its own flow control
// offers a choice of slow streams, gigabytes of buffers, or a connection window
// that a few stalled streams use up. The tunnel therefore grants credit itself:
// each stream owns a small window, and busy ones borrow more from a pool.
// QUIC's windows lie above all that can be granted, and only ever stop an end
// that ignores its credit.
const (
	ownWindow = 16 << 10
	poolSize  = 32 << 20
	// A stream borrows at most this fraction of what the others have left.
	poolShare = 8

	// quic-go renews a window only once a quarter of it has been read.
	quicStreamWindow     = (ownWindow + poolSize/poolShare) * 11 / 8
	quicConnectionWindow = (ownWindow*MaxStreams + poolSize) * 11 / 8

	// On a short path, scheduling delays a stream more than the round trip does.
	minRoundTrip = 5 * time.Millisecond
)

// pool is the receive buffer that one site's streams share.
type pool struct {
	mu   sync.Mutex
	lent uint64
}

// exchange trades a loan for one of the wanted size, or as near as is fair.
// It never returns less than needed, which must not exceed held.
func (p *pool) exchange(held, needed, wanted uint64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent -= held
	loan := max(needed, min(wanted, (poolSize-p.lent)/poolShare))
	p.lent += loan
	return loan
}

// window decides how far the other end may write one stream.
type window struct {
	pool *pool
	// borrowed is what the window holds beyond ownWindow.
	borrowed    uint64
	read, limit uint64
	granted     time.Time
}

func newWindow(p *pool) window {
	return window{pool: p, limit: ownWindow}
}

// consume counts bytes that were read, and reports whether a grant is due.
func (w *window) consume(n int) bool {
	w.read += uint64(n)
	return w.outstanding() <= (ownWindow+w.borrowed)*3/4
}

func (w *window) outstanding() uint64 {
	return w.limit - min(w.read, w.limit)
}

// grant returns the new limit. The window doubles while it is what holds the
// stream back, and shrinks once the stream has slowed down.
func (w *window) grant(now time.Time, roundTrip time.Duration) uint64 {
	wanted := w.borrowed
	switch elapsed := now.Sub(w.granted); {
	case elapsed < 2*max(roundTrip, minRoundTrip):
		wanted = 2*w.borrowed + ownWindow
	case elapsed > time.Second:
		wanted = 0
	}
	promised := max(w.outstanding(), ownWindow) - ownWindow
	w.borrowed = w.pool.exchange(w.borrowed, promised, wanted)
	w.limit = w.read + ownWindow + w.borrowed
	w.granted = now
	return w.limit
}

func (w *window) release() {
	w.borrowed = w.pool.exchange(w.borrowed, 0, 0)
}
