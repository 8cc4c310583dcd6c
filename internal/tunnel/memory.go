package tunnel

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	// MaxStreams bounds one site's connections, over all of its tunnels.
	MaxStreams = 2048
	// OwnWindow is the buffer that each direction of a connection has without a loan.
	OwnWindow = 16 << 10
	// PoolSize bounds one site's loans, so that it cannot take the whole budget.
	PoolSize = 32 << 20
	// MaxLoan is the share of an unused pool that one buffer may have.
	MaxLoan   = PoolSize / poolShare
	poolShare = 8

	// idleAfter is the pause after which a connection gives its loans back.
	idleAfter = time.Second
	// On a short path, scheduling delays a stream more than the round trip does.
	minRoundTrip = 5 * time.Millisecond
)

// ErrTooManyStreams refuses a connection past [MaxStreams].
var ErrTooManyStreams = fmt.Errorf("the site is at its limit of %d tunnelled connections", MaxStreams)

// Group is what the links of one site share, at either end.
type Group struct {
	// Memory is where their loans come from, up to [PoolSize].
	Memory *resource.Budget
	// Wait returns how long each waits for a new stream.
	Wait func() time.Duration
	Log  *slog.Logger

	mu   sync.Mutex
	lent int
}

// loan is what one buffer holds beyond [OwnWindow]. One goroutine at a time may use it.
type loan struct {
	group *Group
	lease resource.Lease
}

// bufferSize counts the buffer's own part too.
func (l *loan) bufferSize() int { return OwnWindow + int(l.lease.Size()) }

// resize asks for a buffer of the wanted size, and returns as much of it as is
// fair. The loan still covers inUse, which cannot be taken back.
func (l *loan) resize(inUse, wanted int) int {
	g := l.group
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lent -= int(l.lease.Size())
	fair := max(min(wanted-OwnWindow, (PoolSize-g.lent)/poolShare, int(l.lease.Share())), 0)
	l.lease.Force(int64(max(inUse-OwnWindow, fair)))
	g.lent += int(l.lease.Size())
	return OwnWindow + fair
}

// window decides how many unread bytes the other end may send on one
// connection. It doubles while it is what holds the sender back, and shrinks
// once the sender has slowed down.
type window struct {
	loan
	size    int
	granted time.Time
}

// grant is due each time that a quarter of the window has been read. Promised
// is what the other end may already send.
func (w *window) grant(now time.Time, roundTrip time.Duration, promised int) {
	if now.Sub(w.granted) < 2*max(roundTrip, minRoundTrip) {
		w.size *= 2
	}
	w.review(now, promised)
	w.granted = now
}

// review gives back what the window no longer needs.
func (w *window) review(now time.Time, promised int) {
	if now.Sub(w.granted) > idleAfter {
		w.size = OwnWindow
	}
	w.size = w.resize(promised, w.size)
}

// The rest of this file needs the link's mu.

// room returns how many more bytes the replay buffer may take, and borrows for
// it if the other end has room for more than that.
func (l *Link) room(asked int) int {
	held, wanted := l.state.Unacked(), l.state.Wanted()
	if size := l.replay.bufferSize(); held+asked > size && wanted > size {
		l.replay.resize(size, min(wanted, 2*(held+asked)))
		l.scheduleReview()
	}
	return max(min(wanted, l.replay.bufferSize())-held, 0)
}

// consume frees bytes that Read has returned, and lets the other end send more.
func (l *Link) consume(n int) {
	n = min(n, l.peeked)
	l.peeked -= n
	l.state.Consume(n)
	if consumed := l.state.Consumed(); consumed-l.grantedAt >= uint64(l.window.size/4) && l.attached != nil {
		l.grantedAt = consumed
		l.window.grant(time.Now(), l.attached.RoundTrip(), l.state.Reserved())
		l.state.SetWindow(l.window.size)
		l.scheduleReview()
	}
}

func (l *Link) scheduleReview() {
	if l.review == nil && max(l.window.bufferSize(), l.replay.bufferSize()) > OwnWindow {
		l.review = time.AfterFunc(idleAfter/2, func() { l.update(l.reviewLoans) })
	}
}

// reviewLoans gives back what the link is not using, so that idle links leave the budget to busy ones.
func (l *Link) reviewLoans() {
	if l.review != nil {
		l.review.Stop()
		l.review = nil
	}
	if l.released {
		l.replay.resize(0, 0)
		l.window.resize(0, 0)
		return
	}
	l.replay.resize(l.state.Unacked(), 0)
	l.window.review(time.Now(), l.state.Reserved())
	l.state.SetWindow(l.window.size)
	l.scheduleReview()
}
