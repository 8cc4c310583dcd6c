// Package daemon wires the parts of a gateway or a site together and runs its life
// cycle: start, reload, upgrade, restart and shutdown.
//
// One goroutine does them all, so they never overlap. While it waits for a drain
// it still handles reloads, since a revocation must reach the links that are left.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/relay"
	"github.com/meshgate/meshgate/internal/tunnel/site"
	"github.com/meshgate/meshgate/proxy"
)

// abortTimeout is how long a second signal waits for a step that is stuck,
// such as reading a config file on a dead network mount.
const abortTimeout = 5 * time.Second

// Options describes the gateway to run.
type Options struct {
	Flags   *config.Flags
	Log     *logging.Log
	Version string
	// Workers is the number of event loops.
	Workers int
	// Site is set for meshgate connect. Of the flags, it has only those of the admin servers and the pid file.
	Site *site.Options
}

// ConfigError is a failure to start that the configuration is to blame for.
type ConfigError struct{ error }

func (e ConfigError) Unwrap() error { return e.error }

// ErrLogged is the failure of an upgrade's new process. Its cause is in the
// log, which the old process is still writing and which must keep its format.
var ErrLogged = errors.New("the cause is in the log")

// ErrRestart is no failure: the process has ended in order to be started again.
var ErrRestart = errors.New("the gateway is restarting")

type gateway struct {
	options Options
	flags   *config.Flags
	log     *slog.Logger
	signals *signals

	// These are set at start and safe for every goroutine.
	proxy *proxy.Server
	certs *certs.Store
	// site is nil at a gateway.
	site     *site.Site
	requests chan func()
	// running ends as the process exits, and serving then or once it has been replaced.
	running, serving         context.Context
	stopRunning, stopServing context.CancelFunc
	replaced                 atomic.Bool
	ready                    atomic.Bool
	background               sync.WaitGroup
	// restarting is true while a restart waits for transfers, and the gateway serves as usual.
	restarting atomic.Bool

	// The rest belongs to the goroutine of run.
	executable  string
	inherited   *handover.Inheritance
	sockets     *handover.Sockets
	admin       adminServers
	successor   *handover.Successor
	settings    *config.Settings // without the cluster's routes
	routeCount  int
	warnings    []string
	announced   []listening
	fileChanged chan struct{}
	relay       *relay.Relay
	// handlers are the relay's in force, which a change in the cluster reuses.
	handlers handlersByHost
	tunnels  tunnels
	cluster  cluster
}

// Run serves until a signal ends the process, or an upgrade has replaced it.
func Run(options Options) error {
	g := &gateway{
		options: options, flags: options.Flags, log: options.Log.Logger, signals: watchSignals(),
		requests: make(chan func()), fileChanged: make(chan struct{}, 1),
	}
	g.running, g.stopRunning = context.WithCancel(context.Background())
	g.serving, g.stopServing = context.WithCancel(g.running)
	defer g.signals.close()

	result := make(chan error, 1)
	go func() { result <- g.run() }()
	select {
	case err := <-result:
		return err
	case <-g.signals.abort.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(abortTimeout):
		return errors.New("stopped by a second signal before it could clean up")
	}
}

func (g *gateway) run() error {
	defer g.close()
	switch err := g.start(); {
	case errors.Is(err, errStopping):
		return g.signals.outcome()
	case err != nil:
		return g.failToStart(err)
	}
	for !g.ending() {
		g.handleEvent(g.signals.stop.Done())
	}
	switch {
	case g.successor != nil:
		g.retire()
	case g.signals.outcome() == nil || !g.restart():
		g.shutDown()
	}
	g.log.Info("stopped", "pid", os.Getpid())
	return g.signals.outcome()
}

// ending reports whether the process has been replaced or told to stop.
func (g *gateway) ending() bool { return g.successor != nil || g.signals.stop.Err() != nil }

// handleEvent waits for one event, or returns false if done comes first. A process
// that has been replaced passes on what was meant for the gateway.
func (g *gateway) handleEvent(done <-chan struct{}) bool {
	requests := g.requests
	if g.successor != nil {
		requests = nil // submit forwards them.
	}
	select {
	case <-done:
		return false
	case signal := <-g.signals.reload:
		g.forward(signal)
		_, _ = g.reload("signal") // Reloads and upgrades log their own outcome.
	case <-g.fileChanged:
		_, _ = g.reload("file")
	case signal := <-g.signals.upgrade:
		if !g.forward(signal) {
			_, _ = g.upgrade()
		}
	case routes := <-g.cluster.updates:
		g.updateCluster(routes)
	case <-g.tunnels.drained():
		g.tunnels.closeIfDrained()
		g.announceListeners()
	case request := <-requests:
		request()
	}
	return true
}

// await runs a long wait on another goroutine, and handles events meanwhile.
func (g *gateway) await(wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	for waiting := true; waiting; {
		waiting = g.handleEvent(done)
	}
}
