package carrier

import (
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
)

// QUIC gives every stream the same largest window, so its own flow control
// offers a choice of slow streams, gigabytes of buffers, or a connection window
// that a few stalled streams use up. The tunnel therefore grants credit itself,
// from [tunnel.Window]. QUIC's windows lie above all that can be granted, and
// only ever stop an end that ignores its credit. quic-go renews one only once a
// quarter of it has been read.
const (
	quicStreamWindow     = (tunnel.OwnWindow + tunnel.MaxLoan) * 11 / 8
	quicConnectionWindow = (tunnel.OwnWindow*tunnel.MaxStreams + tunnel.PoolSize) * 11 / 8
)

// window decides how far the other end may write one plain stream.
type window struct {
	tunnel.Window
	read, limit uint64
}

func newWindow(q *tunnel.Quota) window { return window{Window: q.Window(), limit: tunnel.OwnWindow} }

// consume counts bytes that were read, and reports whether a grant is due.
func (w *window) consume(n int) bool {
	w.read += uint64(n)
	return w.outstanding() <= w.Size()*3/4
}

func (w *window) outstanding() int { return int(w.limit - min(w.read, w.limit)) }

// grant returns the new limit, which a plain stream cannot lower.
func (w *window) grant(now time.Time, roundTrip time.Duration) uint64 {
	w.Grant(now, roundTrip, w.outstanding())
	w.limit = max(w.limit, w.read+uint64(w.Size()))
	return w.limit
}

func (w *window) release() { w.Loan.Resize(0, 0) }
