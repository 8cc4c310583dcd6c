package kube

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	writesPerSecond = 20
	writeBurst      = 50
	// writeInterval spaces the passes of a writer, which bounds the cost of
	// another controller undoing what we write.
	writeInterval      = 500 * time.Millisecond
	writeRetryInterval = 5 * time.Second
)

// job is one write to the API server. It must be comparable.
type job interface {
	namespace() string
	send(context.Context, *client) error
}

// writer carries a changing list of jobs to the API server in the background,
// at a bounded rate, so that a slow or refusing server never delays a route.
type writer struct {
	// what names the jobs in the log.
	what string
	// lasts is how long a job that stays in the list need not be sent again.
	lasts time.Duration
	wake  chan struct{}
	jobs  atomic.Pointer[[]job]
	// sent belongs to the goroutine in run.
	sent map[job]time.Time
}

func (w *writer) replace(jobs []job) {
	w.jobs.Store(&jobs)
	resource.Signal(w.wake)
}

// run sends the latest jobs when they change, and at intervals. A run of failures is logged once.
func (w *writer) run(ctx context.Context, c *client, logger *slog.Logger) {
	limiter := rate.NewLimiter(writesPerSecond, writeBurst)
	var failure error
	for ctx.Err() == nil {
		wasFailing := failure != nil
		failure = w.pass(ctx, c, limiter)
		if failure != nil && !wasFailing && ctx.Err() == nil {
			logger.Warn("cannot write "+w.what+"; retrying", "error", failure)
		}
		if failure != nil {
			resource.Sleep(ctx, writeRetryInterval)
			continue
		}
		resource.Sleep(ctx, writeInterval)
		select {
		case <-ctx.Done():
		case <-w.wake:
		case <-time.After(time.Minute):
		}
	}
}

// pass gives up on a namespace at its first refusal, unless that was the job's own fault.
func (w *writer) pass(ctx context.Context, c *client, limiter *rate.Limiter) (failure error) {
	before, refused := w.sent, map[string]bool{}
	w.sent = map[job]time.Time{}
	for _, j := range *cmp.Or(w.jobs.Load(), new([]job)) {
		if when, done := before[j]; done && time.Since(when) < w.lasts {
			w.sent[j] = when
		} else if !refused[j.namespace()] && limiter.Wait(ctx) == nil {
			request, cancel := context.WithTimeout(ctx, requestTimeout)
			err := j.send(request, c)
			cancel()
			if err == nil {
				w.sent[j] = time.Now()
			}
			refused[j.namespace()] = err != nil && !apierrors.IsInvalid(err)
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}
