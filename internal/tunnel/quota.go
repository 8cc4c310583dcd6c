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

	// IdleAfter is the pause after which a connection gives its loans back.
	IdleAfter = time.Second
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
	if now.Sub(w.granted) > IdleAfter {
		w.size = OwnWindow
	}
	w.size = w.Loan.Resize(promised, w.size)
}
