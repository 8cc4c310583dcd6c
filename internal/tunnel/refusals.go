package tunnel

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
)

// Warnings for one reason: a second, and at once.
const (
	refusalRate  = 1
	refusalBurst = 10
)

// RefusalLog keeps a flood of one kind of refusal from filling the log or
// hiding the other kinds.
type RefusalLog struct {
	log *slog.Logger

	mu       sync.Mutex
	byReason map[string]*refusalBudget
}

type refusalBudget struct {
	limiter    *rate.Limiter
	suppressed int
}

func NewRefusalLog(log *slog.Logger) *RefusalLog {
	return &RefusalLog{log: log, byReason: map[string]*refusalBudget{}}
}

func (r *RefusalLog) Warn(msg, reason string, attrs ...slog.Attr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	budget := r.byReason[reason]
	if budget == nil {
		budget = &refusalBudget{limiter: rate.NewLimiter(refusalRate, refusalBurst)}
		r.byReason[reason] = budget
	}
	if !budget.limiter.Allow() {
		budget.suppressed++
		return
	}
	attrs = append(attrs, slog.String("reason", reason))
	if budget.suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", budget.suppressed))
		budget.suppressed = 0
	}
	r.log.LogAttrs(context.Background(), slog.LevelWarn, msg, attrs...)
}
