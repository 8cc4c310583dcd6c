package daemon

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/systemd"
)

const (
	readyTimeout = 10 * time.Second
	// clusterReadyTimeout also covers the first sync with the API server.
	clusterReadyTimeout = 40 * time.Second
	// freezeTimeout is well under the 21 s of silence at which Receptor drops a link.
	freezeTimeout = 5 * time.Second
)

// upgrade passes everything to the binary on disk. If that fails, this process keeps serving.
func (g *gateway) upgrade() (string, error) {
	g.log.Info("upgrading", "executable", g.executable)
	next, err := g.startSuccessor()
	if err != nil {
		g.log.Error("upgrade failed; this process keeps serving", "error", err)
		return "", fmt.Errorf("upgrade failed, and the running process keeps serving: %w", err)
	}
	g.successor = next
	g.replaced.Store(true)
	g.stopServing()
	g.notifyMainPID(next.PID)
	// Whoever sees the pid file change must get the new process's answers.
	g.admin.stopAccepting(g.signals.abort)
	pidFileErr := g.updatePIDFile(next.PID)
	stayed := len(g.proxy.Connections())
	g.tunnels.close()
	next.Release()

	pause, kind := next.Pause.Round(10*time.Microsecond), "relay"
	if g.site != nil {
		kind = "passthrough"
	}
	g.log.Info("upgraded", "pid", next.PID, "version", next.Version, "moved", next.Moved, kind, stayed, "pause", pause)
	message := fmt.Sprintf("upgraded to meshgate %s, process %d: moved %s, paused %s",
		next.Version, next.PID, admin.Count(next.Moved, "connection"), pause)
	if stayed > 0 {
		message += "\n" + admin.Count(stayed, kind+" connection") + " cannot move: the old process drains them, and their peers will redial"
	}
	if pidFileErr != nil {
		return "", fmt.Errorf("%s\nbut the pid file does not name the new process: %w", message, pidFileErr)
	}
	return message, nil
}

func (g *gateway) startSuccessor() (*handover.Successor, error) {
	switch err := handover.Possible(); {
	case err != nil:
		return nil, err
	case g.ending():
		return nil, errStopping
	case g.executable == "":
		return nil, errors.New("the path of the running binary is unknown; restart meshgate instead")
	}
	listening, release, err := g.listeningSockets()
	defer release()
	if err != nil {
		return nil, err
	}
	plan := handover.Plan{
		Executable: g.executable, Args: os.Args[1:], Sockets: listening, State: g.state(),
		Detach: systemd.Supervised(), ReadyTimeout: readyTimeout, FreezeTimeout: freezeTimeout,
	}
	if g.flags.Kubernetes {
		plan.ReadyTimeout = clusterReadyTimeout
	}
	return handover.Upgrade(g.signals.stop, plan)
}

// retire drains the connections that could not move to the successor.
func (g *gateway) retire() {
	ctx, late := g.signals.stop, g.signals.stop.Err() != nil
	if late { // The signal came too late to call the upgrade off.
		signal := os.Signal(syscall.SIGTERM)
		if g.signals.outcome() != nil {
			signal = restartSignal
		}
		g.forward(signal)
		ctx = g.signals.abort
	}
	g.await(func() {
		finishReports := g.admin.observed.reportLinks(g.successor)
		g.drain(ctx)
		g.awaitPredecessor(ctx)
		finishReports()
		g.successor.Close()
		// A unit that is stopping keeps its main process, and kills the rest when that exits.
		for late && systemd.Supervised() && ctx.Err() == nil && g.successor.Signal(syscall.Signal(0)) == nil {
			time.Sleep(pollInterval)
		}
	})
	for len(g.signals.reload)+len(g.signals.upgrade) > 0 {
		g.handleEvent(nil)
	}
}

// forward passes a signal to the successor, and reports whether there is one.
func (g *gateway) forward(signal os.Signal) bool {
	if g.successor != nil {
		_ = g.successor.Signal(signal) // It may have been replaced in its turn.
	}
	return g.successor != nil
}

// state is what moves to the next process, in an upgrade and in a restart.
func (g *gateway) state() handover.State {
	if g.site != nil {
		return g.siteState()
	}
	state := handover.State{Parts: g.admin.parts(g.log), Connections: g.proxy}
	if gateway := g.tunnels.gateway.Load(); gateway != nil {
		state.Parts = append(state.Parts, handover.Part{Name: "tunnel", Save: gateway.Save, Load: gateway.Load})
	}
	return state
}

// listeningSockets returns what the next process must be given, valid until release.
func (g *gateway) listeningSockets() (listening []handover.Socket, release func(), err error) {
	// The engine keeps its listeners to itself, so the registry gets duplicates.
	files, err := g.proxy.ListenerFiles()
	for address, file := range files {
		g.sockets.Add(handover.RoleProxy, address, file)
	}
	return g.sockets.All(), func() {
		for _, file := range files {
			file.Close()
		}
	}, err
}

// takeOver is the new process's part, once it has its configuration and its sockets.
func (g *gateway) takeOver(predecessor *handover.Predecessor) error {
	// The old process serves on meanwhile, where this one could only hold the cluster's peers.
	if err := g.awaitCluster(nil); err != nil {
		return err
	}
	if err := g.takeState(); err != nil {
		return err
	}
	g.ready.Store(true)
	g.admin.observed.oldLinksKnown = make(chan struct{})
	g.serveAdmin()
	predecessor.AwaitRelease(g.admin.observed.followReports)
	// The old process has named this one already, unless it has died.
	g.notifyMainPID(os.Getpid())
	_ = g.updatePIDFile(os.Getpid()) // The old process tells whoever asked for the upgrade.
	return nil
}

// takeState takes whatever an earlier process has left, and starts the proxy.
func (g *gateway) takeState() error {
	if g.site == nil {
		return g.inherited.TakeOver(g.options.Version, g.guardTunnelled(g.state()), g.proxy.Start)
	}
	// A site accepts only once every peer is in, so that a new one cannot take an earlier one's ID.
	if err := g.inherited.TakeOver(g.options.Version, g.state(), func() {}); err != nil {
		return err
	}
	g.site.Start()
	g.proxy.Start()
	return nil
}
