package resource

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

const (
	// MinBudget is the least that may be configured.
	MinBudget = 1 << 20
	// MaxBudget is the most.
	MaxBudget = 1 << 40
	// Share leaves one part in reservedShare to those who Wait, so that stalled
	// streams cannot keep a large message out for good.
	reservedShare = 4
	// Share gives a lease at most one part in fairShare of what the others
	// have left, so that there is something for the next link too.
	fairShare = 4
)

// defaultLimit leaves the rest of a container to Go's heap and to each link's own buffers.
func defaultLimit() int64 {
	if memory := OwnLimits().Memory; memory > 0 {
		return max(memory/4, MinBudget)
	}
	return 256 << 20
}

// Budget is an amount of memory that leases draw on.
type Budget struct {
	// limit and used change under mu, and may be read without it.
	limit, used atomic.Int64

	mu      sync.Mutex
	waiters list.List // of *waiter, oldest first
	// waited counts the leases that hold what they got from Wait.
	waited int
}

type waiter struct {
	lease   *Lease
	size    int64
	granted chan struct{}
}

// NewBudget returns a budget of limit bytes, or of the default for zero.
func NewBudget(limit int64) *Budget {
	b := &Budget{}
	b.SetLimit(limit)
	return b
}

// SetLimit changes the limit, or restores the default for zero. Leases keep
// what they have until they next change.
func (b *Budget) SetLimit(limit int64) {
	if limit == 0 {
		limit = defaultLimit()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit.Store(limit)
	b.serveWaiters()
}

// Usage returns the bytes that are leased, and the limit.
func (b *Budget) Usage() (used, limit int64) { return b.used.Load(), b.limit.Load() }

// Tight reports that half of the budget is leased. Leases that are not in use
// should then be given back promptly.
func (b *Budget) Tight() bool { return b.used.Load() > b.limit.Load()/2 }

// Lease returns an empty lease.
func (b *Budget) Lease() Lease { return Lease{budget: b} }

func (b *Budget) serveWaiters() {
	for first := b.waiters.Front(); first != nil; first = b.waiters.Front() {
		w := first.Value.(*waiter)
		// One message always gets through, however small the limit has become.
		if b.waited > 0 && b.used.Load()+w.size > b.limit.Load() {
			return
		}
		b.waiters.Remove(first)
		b.waited++
		b.used.Add(w.size)
		w.lease.size, w.lease.waited = w.size, true
		close(w.granted)
	}
}

// Lease is one buffer's part of a budget. One goroutine at a time may use it,
// and it must not be copied unless it is empty.
type Lease struct {
	budget *Budget
	size   int64
	waited bool
}

// Size returns the bytes that the lease holds.
func (l *Lease) Size() int64 { return l.size }

// Share returns the size that is fair for the lease now. It falls as others take
// theirs, and a holder that can shrink should follow it down.
func (l *Lease) Share() int64 {
	used, limit := l.budget.Usage()
	return max((limit-limit/reservedShare-(used-l.size))/fairShare, 0)
}

// Force sets the lease's size whatever the limit: to memory that is in use already, or within its Share.
func (l *Lease) Force(size int64) {
	if size == l.size {
		return
	}
	l.budget.mu.Lock()
	defer l.budget.mu.Unlock()
	l.set(size)
}

// Release empties the lease.
func (l *Lease) Release() { l.Force(0) }

// Wait gives back what the lease has, and then waits in line for all of size.
// Those who wait hold nothing, so they cannot deadlock each other.
func (l *Lease) Wait(ctx context.Context, size int64) error {
	l.Release()
	if size == 0 {
		return nil
	}
	b, w := l.budget, &waiter{lease: l, size: size, granted: make(chan struct{})}
	b.mu.Lock()
	place := b.waiters.PushBack(w)
	b.serveWaiters()
	b.mu.Unlock()
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiters.Remove(place)
	l.set(0)
	return context.Cause(ctx)
}

// set needs the budget's mu.
func (l *Lease) set(size int64) {
	l.budget.used.Add(size - l.size)
	l.size = size
	if size == 0 && l.waited {
		l.waited = false
		l.budget.waited--
	}
	l.budget.serveWaiters()
}
