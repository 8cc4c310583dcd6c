package handover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// Plan says what to start, and how long to wait for it.
type Plan struct {
	Executable string
	Args       []string
	Sockets    []Socket
	State      State
	// Detach leaves the new process as systemd's child, and not this one's. systemd
	// neither waits for another's child in a stop nor notices its crash.
	Detach bool
	// ReadyTimeout bounds the new process's start-up, while traffic still flows.
	ReadyTimeout time.Duration
	// FreezeTimeout bounds the transfer, while traffic waits.
	FreezeTimeout time.Duration
}

// Successor is the new process, as the old one sees it.
type Successor struct {
	PID     int
	Version string
	// Moved counts the proxy's connections that it has taken.
	Moved int
	// Pause runs from the freeze until it moves bytes.
	Pause time.Duration

	plan    Plan
	offer   message
	channel *net.UnixConn
	parts   []string
	// process is this one's child. With Detach it is a shell, and main is the new process.
	process, main *os.Process
	committed     atomic.Bool
	exited        chan struct{}
	exit          *os.ProcessState // set once exited is closed
}

// Upgrade starts the new process, and moves the state to it. After an error that
// process is gone and this one serves as before. After success, call
// [Successor.Release]. The context can abandon it until the freeze.
func Upgrade(ctx context.Context, plan Plan) (*Successor, error) {
	if err := plan.State.canMove(); err != nil {
		return nil, fmt.Errorf("%w; restart meshgate instead", err)
	}
	s, err := start(plan)
	if err != nil {
		return nil, err
	}
	return s, s.handOver(ctx)
}

func start(plan Plan) (*Successor, error) {
	s := &Successor{plan: plan, exited: make(chan struct{})}
	if err := s.spawn(); err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", plan.Executable, err)
	}
	s.main = s.process
	go func() {
		defer close(s.exited)
		s.exit, _ = s.process.Wait()
		if s.committed.Load() {
			return
		}
		// A wrapper script's children may hold the other end of the channel open.
		killGroup(s.process.Pid)
		_ = s.channel.CloseRead()
		_ = s.channel.CloseWrite()
	}()
	return s, nil
}

func (s *Successor) handOver(ctx context.Context) error {
	if err := s.awaitReady(ctx); err != nil {
		return err
	}

	began := time.Now()
	_ = s.channel.SetDeadline(began.Add(s.plan.FreezeTimeout))
	moved, frozen, err := s.plan.State.save(overChannel(s.channel), s.parts)
	if err == nil {
		err = s.commit()
	} else {
		err = s.abandon(err, "while it was sent the connections", s.plan.FreezeTimeout)
	}
	if err != nil {
		frozen.done(false)
		return err
	}
	s.Moved, s.Pause = moved, time.Since(began)
	s.committed.Store(true)

	if s.main != s.process {
		_ = s.process.Kill() // The kernel gives an orphan to systemd.
		<-s.exited
	}
	frozen.done(true)
	return nil
}

func (s *Successor) awaitReady(ctx context.Context) error {
	_ = s.channel.SetDeadline(time.Now().Add(s.plan.ReadyTimeout))
	stop := context.AfterFunc(ctx, s.kill)
	err := send(s.channel, s.offer)
	var ready message
	if err == nil {
		ready, err = receive(s.channel, stepReady)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		return s.abandon(err, "before it was ready", s.plan.ReadyTimeout)
	}
	s.PID, s.Version, s.parts = ready.PID, ready.Version, s.plan.State.known(ready.Parts)
	if s.offer.Detached && s.PID > 1 {
		s.main, _ = os.FindProcess(s.PID) // It cannot fail on Unix.
	}
	return nil
}

func (s *Successor) commit() error {
	_, err := receive(s.channel, stepAck)
	if err == nil {
		_ = s.channel.SetDeadline(time.Now().Add(s.plan.FreezeTimeout))
		err = send(s.channel, message{Step: stepCommit})
	}
	if err != nil {
		return s.abandon(err, "before it took the connections", s.plan.FreezeTimeout)
	}
	// Going back now can break the streams that it has touched, which TLS
	// notices. Going on without it would break them all and close the port.
	if _, err := receive(s.channel, stepServing); err != nil {
		return s.abandon(err, "as it began to serve, so some peers may have to redial", s.plan.FreezeTimeout)
	}
	return nil
}

// kill takes the group first. A wrapper's child that saw its parent die could
// take that for the end of the old process, and carry on.
func (s *Successor) kill() {
	select {
	case <-s.exited: // Its ID may be another's by now.
	default:
		killGroup(s.process.Pid)
		_ = s.main.Kill() // It leaves the group just before it serves.
	}
}

// abandon kills and reaps the new process, and explains what went wrong.
func (s *Successor) abandon(cause error, when string, timeout time.Duration) error {
	s.kill()
	<-s.exited
	defer s.channel.Close()
	var reason refusal
	if !errors.As(cause, &reason) {
		// A write fails first if the process said why it gave up and then exited.
		_ = s.channel.SetDeadline(time.Time{})
		_, last := receive(s.channel, stepFailed)
		errors.As(last, &reason)
	}
	switch {
	case reason != "":
		return fmt.Errorf("the new process refused: %w", reason)
	case errors.Is(cause, os.ErrDeadlineExceeded):
		return fmt.Errorf("the new process hung for %s %s, and was killed", timeout, when)
	case hungUp(cause):
		return fmt.Errorf("the new process ended (%s) %s", s.exit, when)
	default:
		return fmt.Errorf("the new process was stopped %s: %w", when, cause)
	}
}

// Release tells the new process that this one has stopped using every socket.
func (s *Successor) Release() {
	_ = s.channel.SetDeadline(time.Now().Add(s.plan.FreezeTimeout))
	_ = send(s.channel, message{Step: stepReleased}) // Closing the channel says the same.
	_ = s.channel.SetDeadline(time.Time{})
}

// Write tells the new process, after Release, of the links that this one still has.
func (s *Successor) Write(report []byte) (int, error) { return s.channel.Write(report) }

// Close tells the new process that this one has no links left.
func (s *Successor) Close() { s.channel.Close() }

// Signal passes on a signal that was meant for whichever process serves.
func (s *Successor) Signal(signal os.Signal) error { return s.main.Signal(signal) }
