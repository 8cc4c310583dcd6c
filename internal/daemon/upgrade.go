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
func (p *process) upgrade() (string, error) {
	if p.ending() {
		p.log.Warn("there is no upgrade during a stop")
		return "", errStopping
	}
	p.log.Info("upgrading", "executable", p.executable)
	next, err := p.startSuccessor()
	if err != nil {
		p.log.Error("upgrade failed; this process keeps serving", "error", err)
		return "", fmt.Errorf("upgrade failed, and the running process keeps serving: %w", err)
	}
	p.successor = next
	p.replaced.Store(true)
	p.stopServing()
	p.notifyMainPID(next.PID)
	// Whoever sees the pid file change must get the new process's answers.
	p.admin.stopAccepting(p.signals.abort)
	pidFileErr := p.updatePIDFile(next.PID)
	stayed := len(p.proxy.Connections())
	p.closeTunnel()
	next.Release()

	pause, kind := next.Pause.Round(10*time.Microsecond), "relay"
	if p.site != nil {
		kind = "passthrough"
	}
	p.log.Info("upgraded", "pid", next.PID, "version", next.Version, "moved", next.Moved, kind, stayed, "pause", pause)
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

func (p *process) startSuccessor() (*handover.Successor, error) {
	switch err := handover.Possible(); {
	case err != nil:
		return nil, err
	case p.executable == "":
		return nil, errors.New("the path of the running binary is unknown; restart meshgate instead")
	}
	listening, release, err := p.listeningSockets()
	defer release()
	if err != nil {
		return nil, err
	}
	plan := handover.Plan{
		Executable: p.executable, Args: os.Args[1:], Sockets: listening, State: p.state(),
		Detach: systemd.Supervised(), ReadyTimeout: readyTimeout, FreezeTimeout: freezeTimeout,
	}
	if p.flags.Kubernetes {
		plan.ReadyTimeout = clusterReadyTimeout
	}
	return handover.Upgrade(p.signals.stop, plan)
}

// retire drains the connections that could not move to the successor.
func (p *process) retire() {
	ctx, late := p.signals.stop, p.signals.stop.Err() != nil
	if late { // The signal came too late to call the upgrade off.
		signal := os.Signal(syscall.SIGTERM)
		if p.signals.outcome() != nil {
			signal = restartSignal
		}
		p.forward(signal)
		ctx = p.signals.abort
	}
	p.await(func() {
		finishReports := p.admin.observed.reportLinks(p.successor)
		p.drain(ctx)
		p.awaitPredecessor(ctx)
		finishReports()
		p.successor.Close()
		// A unit that is stopping keeps its main process, and kills the rest when that exits.
		for late && systemd.Supervised() && ctx.Err() == nil && p.successor.Signal(syscall.Signal(0)) == nil {
			time.Sleep(pollInterval)
		}
	})
	for len(p.signals.reload)+len(p.signals.upgrade) > 0 {
		p.handleEvent(nil)
	}
}

// forward passes a signal to the successor, and reports whether there is one.
func (p *process) forward(signal os.Signal) bool {
	if p.successor != nil {
		_ = p.successor.Signal(signal) // It may have been replaced itself.
	}
	return p.successor != nil
}

// state is what moves to the next process, in an upgrade and in a restart.
func (p *process) state() handover.State {
	if p.site != nil {
		return handover.State{Count: p.site.Moving, Parts: []handover.Part{
			{Name: "site", Save: p.site.Save, Load: p.loadSiteLinks},
			{Name: "held", Save: p.site.SaveHeld, Load: p.site.LoadHeld},
		}}
	}
	state := handover.State{Parts: p.admin.parts(p.log), Connections: p.proxy}
	if end := p.tunnels.end.Load(); end != nil {
		state.Parts = append(state.Parts, handover.Part{Name: "tunnel", Save: end.Save, Load: end.Load})
	}
	return state
}

// listeningSockets returns what the next process must be given, valid until release.
func (p *process) listeningSockets() (listening []handover.Socket, release func(), err error) {
	// The engine keeps its listeners to itself, so the registry gets duplicates.
	files, err := p.proxy.ListenerFiles()
	for address, file := range files {
		p.sockets.Add(handover.RoleProxy, address, file)
	}
	return p.sockets.All(), func() {
		for _, file := range files {
			file.Close()
		}
	}, err
}

// takeOver is the new process's part, once it has its configuration and its sockets.
func (p *process) takeOver(predecessor *handover.Predecessor) error {
	// The old process serves on meanwhile, where this one could only hold the cluster's peers.
	if err := p.awaitCluster(nil); err != nil {
		return err
	}
	if err := p.takeState(); err != nil {
		return err
	}
	p.ready.Store(true)
	p.admin.observed.oldLinksKnown = make(chan struct{})
	p.serveAdmin()
	predecessor.AwaitRelease(p.admin.observed.followReports)
	// The old process has named this one already, unless it has died.
	p.notifyMainPID(os.Getpid())
	_ = p.updatePIDFile(os.Getpid()) // The old process tells whoever asked for the upgrade.
	return nil
}

// takeState takes whatever an earlier process has left, and starts the proxy.
func (p *process) takeState() error {
	state := p.state()
	if p.site == nil {
		if p.inherited.Predecessor != nil && p.tunnels.end.Load() == nil {
			state.Parts = append(state.Parts, handover.Part{Name: "tunnel", Load: refuseTunnelled})
		}
		return p.inherited.TakeOver(p.options.Version, state, p.proxy.Start)
	}
	// A site accepts only once every peer is in, so that a new one cannot take an earlier one's ID.
	if err := p.inherited.TakeOver(p.options.Version, state, func() {}); err != nil {
		return err
	}
	p.site.Start()
	p.proxy.Start()
	return nil
}
