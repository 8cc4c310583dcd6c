package proxy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// closePoll is how often Close looks whether the last connection has gone.
const closePoll = 10 * time.Millisecond

// Shutdown stops accepting, and gives the connections the drain timeout to end.
// Then it closes them one by one, so that their peers do not all redial at once,
// but a link that is transferring only at its first quiet moment, or when
// TransferDrain runs out. It ends as [Server.Close] does, and at once if ctx
// ends, whose error it then returns.
//
// Without [Options.Successor], peers have nowhere else to go. So the server goes
// on serving until each upload that is under way has ended, and lets its peers
// back in if a later one takes long.
//
// After a hand-over it spreads the closes of the connections that stayed
// over the drain timeout.
func (s *Server) Shutdown(ctx context.Context) error {
	s.control.Lock()
	handedOver, wasServing := s.handedOver, s.stage == serving
	if wasServing {
		s.stage = stopping
	}
	s.control.Unlock()
	why := &CloseError{Reason: ReasonShutdown}
	if handedOver {
		why.Detail = "it could not move to the new process in an upgrade"
	}
	if wasServing {
		s.drainAll(ctx, stopPlan{
			why: why, period: s.table.Load().timeouts.Drain, spread: handedOver,
			alone: !handedOver && !s.options.Successor, admit: s.setAccepting,
			spares: func(*connection) bool { return false },
		})
	}
	return cmp.Or(s.Close(), ctx.Err())
}

// DrainUnmovable closes the connections that cannot pass to another process, each
// at a moment that fails no job. The others are served as usual.
func (s *Server) DrainUnmovable(ctx context.Context) {
	defer s.refusingHandled.Store(false)
	s.drainAll(ctx, stopPlan{
		why:    because(ReasonShutdown, "it cannot be kept through a restart"),
		alone:  true,
		spares: func(c *connection) bool { return c.info().Movable },
		admit:  func(admitting bool) { s.refusingHandled.Store(!admitting) },
	})
}

// stopPlan says which connections a stop closes, and how.
type stopPlan struct {
	why *CloseError
	// period is the least time for which connections stay. With spread, they close all through it.
	period time.Duration
	spread bool
	// alone says that a peer which is closed has nowhere else to go.
	alone  bool
	spares func(*connection) bool
	// admit opens or shuts the way in.
	admit func(bool)
}

// drainAll gives each connection a drain, and returns when none is left.
func (s *Server) drainAll(ctx context.Context, plan stopPlan) {
	transferDrain, began := s.table.Load().timeouts.TransferDrain, time.Now()
	limit := began.Add(plan.period).Add(transferDrain)
	ctx, cancel := context.WithDeadline(ctx, limit.Add(maxPace+handlerGrace))
	defer cancel()
	announced := transferDrain == 0 // Then nothing waits for a transfer.
	remaining := func() []*connection { return slices.DeleteFunc(s.snapshot(), plan.spares) }
	lone := newLoneStop(began, plan.period, limit, remaining())

	s.waitUntil(ctx, drainPoll, func() bool {
		now, live := time.Now(), remaining()
		inPeriod := now.Sub(began) < plan.period
		admitting, keeping := false, false
		if plan.alone {
			admitting, keeping = lone.step(now, live)
			admitting = admitting || inPeriod && s.options.KeepAccepting
		}
		plan.admit(admitting)
		awaiting := admitting && len(lone.awaited) > 0
		if !announced && (awaiting || !inPeriod && slices.ContainsFunc(live, (*connection).transferring)) {
			announced = true
			s.log.Info("waiting for transfers to end", "transfer_drain", transferDrain,
				"accepting", plan.alone && now.Before(lone.lastAdmission))
		}
		for i, c := range live {
			period := plan.period
			if plan.spread {
				period = period / time.Duration(len(live)) * time.Duration(i)
			}
			c.mu.Lock()
			if keeping {
				c.stopDrain(byShutdown)
			} else {
				c.startDrain(byShutdown, drain{why: plan.why, since: began, limit: limit}, period)
			}
			c.mu.Unlock()
		}
		return len(live) == 0
	})
}

func (s *Server) waitUntil(ctx context.Context, poll time.Duration, done func() bool) {
	for !done() {
		select {
		case <-ctx.Done():
			return
		case <-s.ctx.Done():
			return
		case <-time.After(poll):
		}
	}
}

// Close closes the listeners and every connection, and releases everything.
func (s *Server) Close() error {
	s.control.Lock()
	defer s.control.Unlock()
	if s.stage == stopped {
		return nil
	}
	started := s.stage != standingBy
	s.stage = stopped
	s.closeListeners()
	if started {
		// Asking again catches the sockets that were accepted just before the listeners closed.
		patience, cancel := context.WithTimeout(context.Background(), 2*handlerGrace)
		s.waitUntil(patience, closePoll, func() bool {
			live := s.snapshot()
			for _, c := range live {
				c.cut(&CloseError{Reason: ReasonShutdown})
			}
			return len(live) == 0
		})
		cancel()
	}
	s.cancel()
	s.eachEngine(pump.Engine.Close)
	s.backends.Close()
	s.background.Wait()
	for _, c := range s.snapshot() {
		c.release()
	}
	s.record.Flush()
	return nil
}
