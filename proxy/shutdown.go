package proxy

import (
	"context"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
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
// Without [Options.Successor], peers have nowhere else to go. So while any link
// is transferring, the server goes on accepting and keeps every link, and the
// drain begins after that.
//
// After a hand-off it spreads the closes of the connections that stayed
// over the drain timeout.
func (s *Server) Shutdown(ctx context.Context) error {
	s.control.Lock()
	handedOff, wasServing := s.handedOff, s.stage == serving
	if wasServing {
		s.stage = stopping
	}
	s.control.Unlock()
	if wasServing {
		s.drainAll(ctx, handedOff)
	}
	if err := s.Close(); err != nil {
		return err
	}
	return ctx.Err()
}

func (s *Server) drainAll(ctx context.Context, handedOff bool) {
	timeouts, began := s.table.Load().timeouts, time.Now()
	limit := timeouts.drainLimit(began)
	ctx, cancel := context.WithDeadline(ctx, limit.Add(maxPace+handlerGrace))
	defer cancel()

	why, alone := &CloseError{Reason: ReasonShutdown}, !handedOff && !s.options.Successor
	if handedOff {
		why.Detail = "it could not move to the new process in an upgrade"
	}
	announce := sync.OnceFunc(func() {
		s.log.Info("waiting for transfers to end", "transfer_drain", timeouts.TransferDrain, "accepting", alone)
	})
	s.waitUntil(ctx, drainPoll, func() bool {
		busy := alone && time.Since(began) < timeouts.TransferDrain && s.transferring()
		if busy {
			announce()
		}
		return !busy
	})
	// The links had been quiet for a while before that could be known.
	period := timeouts.Drain + max(time.Since(began)-activity.Hold, 0)

	s.waitUntil(ctx, drainPoll, func() bool {
		// A job that began during the drain must not lock the other peers out either.
		busy, over := time.Now().Before(limit) && s.transferring(), time.Since(began) >= period
		s.keepingLinks.Store(alone && busy)
		s.setAccepting(alone && (over && busy || !over && s.keepAccepting.Load()))
		if over && busy {
			announce()
		}
		live := s.snapshot()
		for i, c := range live {
			own := period
			if handedOff {
				own = period / time.Duration(len(live)) * time.Duration(i)
			}
			c.mu.Lock()
			c.startDrain(byShutdown, why, began, own)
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
