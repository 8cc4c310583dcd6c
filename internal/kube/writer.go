package kube

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	writesPerSecond = 20
	writeBurst      = 50
	// writeInterval spaces the passes of a writer, which bounds the cost of
	// another controller undoing what we write.
	writeInterval      = 500 * time.Millisecond
	writeRetryInterval = 5 * time.Second
)

// writer carries a changing list of jobs to the API server in the background,
// at a bounded rate, so that a slow or refusing server never delays a route.
type writer[Job any] struct {
	logger  *slog.Logger
	failure string
	limiter *rate.Limiter
	wake    signal

	mu   sync.Mutex
	jobs []Job
}

func newWriter[Job any](logger *slog.Logger, failure string) *writer[Job] {
	return &writer[Job]{logger: logger, failure: failure, limiter: rate.NewLimiter(writesPerSecond, writeBurst), wake: newSignal()}
}

func (w *writer[Job]) replace(jobs []Job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.jobs = jobs
	w.wake.raise()
}

// loop hands the latest jobs to pass when they change, and at intervals. A run
// of failures is logged once.
func (w *writer[Job]) loop(ctx context.Context, pass func(context.Context, []Job) error) {
	failing := false
	for ctx.Err() == nil {
		w.mu.Lock()
		jobs := w.jobs
		w.mu.Unlock()
		err := pass(ctx, jobs)
		if err != nil && !failing && ctx.Err() == nil {
			w.logger.Warn(w.failure, "error", err)
		}
		failing = err != nil
		if failing {
			sleep(ctx, writeRetryInterval)
			continue
		}
		sleep(ctx, writeInterval)
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-time.After(time.Minute):
		}
	}
}

// write paces and bounds one request.
func (w *writer[Job]) write(ctx context.Context, request func(context.Context) error) error {
	if err := w.limiter.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return request(ctx)
}
