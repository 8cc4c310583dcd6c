package proxy

import (
	"context"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

const drainPoll = 10 * time.Millisecond

// Shutdown stops accepting, and waits for the connections to end until the
// drain timeout passes or ctx ends. Then it closes the rest, as [Server.Close]
// does. It returns ctx's error if ctx cut the wait short.
//
// After [Server.HandOff] it closes the connections that stayed one by one,
// spread over the drain timeout, so that their peers do not all redial at once.
func (s *Server) Shutdown(ctx context.Context) error {
	s.control.Lock()
	handedOff, wasServing := s.handedOff, s.stage == serving
	if wasServing {
		s.stage = stopping
	}
	s.closeListeners()
	s.control.Unlock()

	if wasServing {
		period := s.table.Load().timeouts.Drain
		draining, cancel := context.WithTimeout(ctx, period)
		defer cancel()
		staying, now := s.snapshot(), time.Now()
		for i, c := range staying {
			why, period := &CloseError{Reason: ReasonShutdown}, period
			if handedOff {
				why.Detail, period = "it could not move to the new process in an upgrade", period/time.Duration(len(staying))*time.Duration(i)
			}
			c.mu.Lock()
			c.startDrain(byShutdown, why, now, period)
			c.mu.Unlock()
		}
		s.waitUntil(draining, func() bool { return s.liveCount() == 0 })
	}
	if err := s.Close(); err != nil {
		return err
	}
	return ctx.Err()
}

func (s *Server) waitUntil(ctx context.Context, done func() bool) {
	for !done() {
		select {
		case <-ctx.Done():
			return
		case <-s.ctx.Done():
			return
		case <-time.After(drainPoll):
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
		s.waitUntil(patience, func() bool {
			live := s.snapshot()
			for _, c := range live {
				c.interrupt(&CloseError{Reason: ReasonShutdown})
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
