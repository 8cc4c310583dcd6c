package tunnel

import (
	"fmt"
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

// Quota is the memory that one site may borrow.
type Quota struct {
	memory *resource.Budget

	mu   sync.Mutex
	lent int
}

// NewQuota returns a quota whose loans come out of memory.
func NewQuota(memory *resource.Budget) *Quota { return &Quota{memory: memory} }

// Loan is what one buffer holds beyond [OwnWindow]. One goroutine at a time may use it.
type Loan struct {
	quota *Quota
	lease resource.Lease
}

// Loan returns an empty loan.
func (q *Quota) Loan() Loan { return Loan{q, q.memory.Lease()} }

// Size is the whole buffer's.
func (l *Loan) Size() int { return OwnWindow + int(l.lease.Size()) }

// Resize asks for a buffer of the wanted size, and returns as much of it as is
// fair. The loan still covers inUse, which cannot be taken back.
func (l *Loan) Resize(inUse, wanted int) int {
	q := l.quota
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lent -= int(l.lease.Size())
	fair := max(min(wanted-OwnWindow, (PoolSize-q.lent)/poolShare, int(l.lease.Share())), 0)
	l.lease.Force(int64(max(inUse-OwnWindow, fair)))
	q.lent += int(l.lease.Size())
	return OwnWindow + fair
}

// Window decides how many unread bytes the other end may send on one
// connection. It doubles while it is what holds the sender back, and shrinks
// once the sender has slowed down.
type Window struct {
	Loan    Loan
	size    int
	granted time.Time
}

// Window returns one of the smallest size.
func (q *Quota) Window() Window { return Window{Loan: q.Loan(), size: OwnWindow} }

// Size is what the last Grant or Review decided.
func (w *Window) Size() int { return w.size }

// Grant is due each time that a quarter of the window has been read. Promised
// is what the other end may already send.
func (w *Window) Grant(now time.Time, roundTrip time.Duration, promised int) {
	if now.Sub(w.granted) < 2*max(roundTrip, minRoundTrip) {
		w.size *= 2
	}
	w.Review(now, promised)
	w.granted = now
}

// Review gives back what the window no longer needs.
func (w *Window) Review(now time.Time, promised int) {
	if now.Sub(w.granted) > idleAfter {
		w.size = OwnWindow
	}
	w.size = w.Loan.Resize(promised, w.size)
}

// The rest of this file needs the link's mu.

// room returns how many more bytes the replay buffer may take, and borrows for
// it if the other end has room for more than that.
func (l *Link) room(asked int) int {
	held, wanted := l.state.Unacked(), l.state.Wanted()
	if size := l.replay.Size(); held+asked > size && wanted > size {
		l.replay.Resize(size, min(wanted, 2*(held+asked)))
		l.scheduleReview()
	}
	return max(min(wanted, l.replay.Size())-held, 0)
}

// consume frees bytes that Read has returned, and lets the other end send more.
func (l *Link) consume(n int) {
	n = min(n, l.peeked)
	l.peeked -= n
	l.state.Consume(n)
	if consumed := l.state.Consumed(); consumed-l.grantedAt >= uint64(l.window.Size()/4) && l.attached != nil {
		l.grantedAt = consumed
		l.window.Grant(time.Now(), l.attached.RoundTrip(), l.state.Reserved())
		l.state.SetWindow(l.window.Size())
		l.scheduleReview()
	}
}

func (l *Link) scheduleReview() {
	if l.review == nil && max(l.window.Loan.Size(), l.replay.Size()) > OwnWindow {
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
		l.replay.Resize(0, 0)
		l.window.Loan.Resize(0, 0)
		return
	}
	l.replay.Resize(l.state.Unacked(), 0)
	l.window.Review(time.Now(), l.state.Reserved())
	l.state.SetWindow(l.window.Size())
	l.scheduleReview()
}
