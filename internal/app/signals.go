package app

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

var errInterrupted = errors.New("the gateway was interrupted")

// signals turns the process's signals into events. Repeats of a reload or an
// upgrade that is still waiting count as one.
type signals struct {
	reload, upgrade chan os.Signal
	// stop ends at the first SIGTERM or SIGINT, and abort at the second.
	stop, abort context.Context
	terminate   chan os.Signal
}

func watchSignals() *signals {
	s := &signals{reload: make(chan os.Signal, 1), upgrade: make(chan os.Signal, 1), terminate: make(chan os.Signal, 2)}
	signal.Notify(s.terminate, syscall.SIGTERM, os.Interrupt)
	signal.Notify(s.reload, syscall.SIGHUP)
	notifyUpgrade(s.upgrade)

	stop, stopNow := context.WithCancelCause(context.Background())
	abort, abortNow := context.WithCancel(context.Background())
	s.stop, s.abort = stop, abort
	go func() {
		if <-s.terminate == os.Interrupt {
			stopNow(errInterrupted)
		} else {
			stopNow(errStopping)
		}
		<-s.terminate
		abortNow()
	}()
	return s
}

// close leaves the reload and upgrade signals caught, since by default they
// would kill the process before it has flushed its log.
func (s *signals) close() {
	signal.Stop(s.terminate)
	close(s.terminate)
}
