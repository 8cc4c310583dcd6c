// Package app wires the parts of a gateway together and runs its life cycle:
// start, reload, upgrade and shutdown.
//
// One goroutine does all four, so they never overlap.
package app

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/sockets"
	"github.com/meshgate/meshgate/internal/upgrade"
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
}

// ConfigError is a failure to start that the configuration is to blame for.
type ConfigError struct{ error }

func (e ConfigError) Unwrap() error { return e.error }

// ErrLogged is the failure of an upgrade's new process. Its cause is in the
// log, which the old process is still writing and which must keep its format.
var ErrLogged = errors.New("the cause is in the log")

type gateway struct {
	options Options
	flags   *config.Flags
	log     *slog.Logger
	signals *signals

	// These are set at start and safe for every goroutine.
	proxy    *proxy.Server
	certs    *certs.Store
	ready    atomic.Bool
	requests chan func()
	// serving ends when the process begins to shut down or has been replaced.
	serving     context.Context
	stopServing context.CancelFunc
	replaced    atomic.Bool
	closing     chan struct{}
	background  sync.WaitGroup

	// The rest belongs to the goroutine of run.
	executable  string
	sockets     *sockets.Set
	settings    *config.Settings // without the cluster's routes
	routeCount  int
	warnings    []string
	announced   []listening
	fileChanged chan struct{}
	relays      relays
	tunnels     tunnels
	cluster     cluster
	admin       adminServers
	successor   *upgrade.Successor
}

// Run serves until a signal ends the process, or an upgrade has replaced it.
func Run(options Options) error {
	g := &gateway{
		options:     options,
		flags:       options.Flags,
		log:         options.Log.Logger,
		requests:    make(chan func()),
		fileChanged: make(chan struct{}, 1),
		closing:     make(chan struct{}),
		sockets:     &sockets.Set{},
	}
	g.signals = watchSignals()
	defer g.signals.close()
	g.serving, g.stopServing = context.WithCancel(context.Background())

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
	predecessor, err := upgrade.Inherit()
	if err != nil {
		return g.cannotTakeOver(err)
	}
	switch err := g.start(predecessor); {
	case errors.Is(err, errStopping):
		return nil
	case err != nil && predecessor != nil:
		predecessor.Refuse(err)
		return g.cannotTakeOver(err)
	case err != nil:
		return err
	}
	for g.successor == nil && g.signals.stop.Err() == nil {
		g.handleEvent()
	}
	g.stopServing()
	if g.successor != nil {
		g.retire()
	} else {
		g.shutDown()
	}
	return nil
}

func (g *gateway) cannotTakeOver(cause error) error {
	g.log.Error("cannot take over from the old process", "error", cause)
	return ErrLogged
}

func (g *gateway) handleEvent() {
	select {
	case <-g.signals.stop.Done():
	case <-g.signals.reload:
		_, _ = g.reload("signal") // Reloads and upgrades log their own outcome.
	case <-g.fileChanged:
		_, _ = g.reload("file")
	case <-g.signals.upgrade:
		_, _ = g.upgrade()
	case routes := <-g.cluster.updates:
		g.updateCluster(routes)
	case request := <-g.requests:
		request()
	}
}
