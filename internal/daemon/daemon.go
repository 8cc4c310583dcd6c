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

// Options describes the gateway or the site to run.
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

// process is this running meshgate: a gateway, or a site.
type process struct {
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
	p := &process{
		options: options, flags: options.Flags, log: options.Log.Logger, signals: watchSignals(),
		requests: make(chan func()), fileChanged: make(chan struct{}, 1),
	}
	p.running, p.stopRunning = context.WithCancel(context.Background())
	p.serving, p.stopServing = context.WithCancel(p.running)
	defer p.signals.close()

	result := make(chan error, 2)
	go func() { result <- p.run() }()
	giveUp := func() { result <- errors.New("stopped by a second signal before it could clean up") }
	stopWatching := context.AfterFunc(p.signals.abort, func() { time.AfterFunc(abortTimeout, giveUp) })
	defer stopWatching()
	return <-result
}

func (p *process) run() error {
	defer p.close()
	switch err := p.start(); {
	case errors.Is(err, errStopping):
		return p.signals.outcome()
	case err != nil:
		return p.failToStart(err)
	}
	for !p.ending() {
		p.handleEvent(p.signals.stop.Done())
	}
	switch {
	case p.successor != nil:
		p.retire()
	case p.signals.outcome() == nil || !p.restart():
		p.shutDown()
	}
	p.log.Info("stopped", "pid", os.Getpid())
	return p.signals.outcome()
}

// ending reports whether the process has been replaced or told to stop.
func (p *process) ending() bool { return p.successor != nil || p.signals.stop.Err() != nil }

// handleEvent waits for one event, or returns false if done comes first. A process
// that has been replaced passes on what was meant for the gateway.
func (p *process) handleEvent(done <-chan struct{}) bool {
	requests := p.requests
	if p.successor != nil {
		requests = nil // submit forwards them.
	}
	select {
	case <-done:
		return false
	case signal := <-p.signals.reload:
		p.forward(signal)
		_, _ = p.reload("signal") // Reloads and upgrades log their own outcome.
	case <-p.fileChanged:
		_, _ = p.reload("file")
	case signal := <-p.signals.upgrade:
		if !p.forward(signal) {
			_, _ = p.upgrade()
		}
	case routes := <-p.cluster.updates:
		p.updateCluster(routes)
	case <-p.tunnels.drained():
		p.closeTunnelIfDrained()
		p.announceListeners()
	case request := <-requests:
		request()
	}
	return true
}

// await runs a long wait on another goroutine, and handles events meanwhile.
func (p *process) await(wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		wait()
	}()
	for waiting := true; waiting; {
		waiting = p.handleEvent(done)
	}
}
