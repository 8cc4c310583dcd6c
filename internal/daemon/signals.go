package daemon

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/meshgate/meshgate/internal/systemd"
)

var errInterrupted = errors.New("the gateway was interrupted")

// signals turns the process's signals into events. Repeats of a reload or an
// upgrade that is still waiting count as one.
type signals struct {
	reload, upgrade chan os.Signal
	// stop ends at the first SIGTERM, SIGINT or restart signal, and abort at a
	// SIGTERM or SIGINT after that.
	stop, abort context.Context
	terminate   chan os.Signal
}

func watchSignals() *signals {
	s := &signals{reload: make(chan os.Signal, 1), upgrade: make(chan os.Signal, 1), terminate: make(chan os.Signal, 4)}
	signal.Notify(s.terminate, syscall.SIGTERM, os.Interrupt)
	signal.Notify(s.reload, syscall.SIGHUP)
	if upgradeSignal != nil {
		signal.Notify(s.upgrade, upgradeSignal)
	}
	if systemd.Supervised() {
		signal.Notify(s.terminate, restartSignal)
	}

	stop, stopNow := context.WithCancelCause(context.Background())
	abort, abortNow := context.WithCancel(context.Background())
	s.stop, s.abort = stop, abort
	go func() {
		switch <-s.terminate {
		case syscall.SIGTERM, nil:
			stopNow(errStopping)
		case os.Interrupt:
			stopNow(errInterrupted)
		default:
			stopNow(ErrRestart)
		}
		for signal := range s.terminate {
			if signal != restartSignal {
				break
			}
		}
		abortNow()
	}()
	return s
}

// outcome is [ErrRestart] if the process was told to restart, and otherwise nil.
func (s *signals) outcome() error {
	if errors.Is(context.Cause(s.stop), ErrRestart) {
		return ErrRestart
	}
	return nil
}

// close leaves the reload and upgrade signals caught, since by default they
// would kill the process before it has flushed its log.
func (s *signals) close() {
	signal.Stop(s.terminate)
	close(s.terminate)
}
