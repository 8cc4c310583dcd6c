package resource

import (
	"context"
	"sync"
	"time"
)

const (
	// tolerance is the lateness that ordinary scheduling explains.
	tolerance = 50 * time.Millisecond
	// MaxGrace is enough to read what has come, and for a handshake's next round trips.
	MaxGrace = time.Second
)

// Grace returns how much longer to wait on finding a deadline passed by late.
func Grace(late time.Duration) time.Duration {
	if late < tolerance {
		return 0
	}
	return min(4*late, MaxGrace)
}

// Timer is a [time.Timer] for a function, with grace.
type Timer struct {
	task func()

	mu    sync.Mutex
	timer *time.Timer
	// due is zero unless the timer is running.
	due time.Time
	// graced keeps a process that is always late from putting the task off for ever.
	graced bool
}

// AfterFunc runs task in a goroutine of its own after wait.
func AfterFunc(wait time.Duration, task func()) *Timer {
	t := &Timer{task: task}
	t.Reset(wait)
	return t
}

// Reset starts the timer afresh.
func (t *Timer) Reset(wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.graced = false
	t.start(max(wait, 0))
}

// Stop reports whether it kept the task from running.
func (t *Timer) Stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	running := !t.due.IsZero()
	t.due = time.Time{}
	t.timer.Stop()
	return running
}

func (t *Timer) start(wait time.Duration) {
	t.due = time.Now().Add(wait)
	if t.timer == nil {
		t.timer = time.AfterFunc(wait, t.fire)
	} else {
		t.timer.Reset(wait)
	}
}

func (t *Timer) fire() {
	t.mu.Lock()
	late, expired := time.Since(t.due), false
	switch grace := Grace(late); {
	case t.due.IsZero() || late < 0: // Stopped or reset meanwhile.
	case grace > 0 && (!t.graced || late > MaxGrace):
		t.graced = true
		t.start(grace)
	default:
		t.due, expired = time.Time{}, true
	}
	t.mu.Unlock()
	if expired {
		t.task()
	}
}

// WithTimeout returns a context that ends after wait, with grace. Its cause, though
// not its Err, is then [context.DeadlineExceeded].
func WithTimeout(parent context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := AfterFunc(wait, func() { cancel(context.DeadlineExceeded) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
