package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/systemd"
)

// process is the part of a life cycle that a gateway and a site share: signals,
// the control socket, the pid file, and replacing or being replaced by another.
type process struct {
	// Of the flags, a site sets only those of the admin servers and the pid file.
	flags   *config.Flags
	log     *slog.Logger
	signals *signals

	// These are safe for every goroutine.
	requests chan func()
	// running ends as the process exits, and serving then or once it has been replaced.
	running, serving         context.Context
	stopRunning, stopServing context.CancelFunc
	replaced                 atomic.Bool

	// The rest belongs to the goroutine of run.
	executable string
	inherited  *handover.Inheritance
	sockets    *handover.Sockets
	admin      adminServers
	successor  *handover.Successor
}

func newProcess(flags *config.Flags, log *slog.Logger) *process {
	p := &process{flags: flags, log: log, signals: watchSignals(), requests: make(chan func())}
	p.running, p.stopRunning = context.WithCancel(context.Background())
	p.serving, p.stopServing = context.WithCancel(p.running)
	return p
}

func (p *process) inherit() (err error) {
	p.inherited, err = handover.Inherit(p.log)
	p.sockets, p.executable = p.inherited.Sockets, p.inherited.Executable
	return err
}

// failToStart tells the old process, if there is one, and returns the error to exit with.
func (p *process) failToStart(err error) error {
	if p.inherited.Predecessor != nil {
		p.inherited.Predecessor.Refuse(err)
	} else if !errors.Is(err, handover.ErrOffer) {
		return err
	}
	p.log.Error("cannot take over from the old process", "error", err)
	return ErrLogged
}

// succeed waits for the old process to let go, and then takes its place.
func (p *process) succeed(predecessor *handover.Predecessor) {
	predecessor.AwaitRelease()
	// The old process has named this one already, unless it has died.
	p.notifyMainPID(os.Getpid())
	_ = p.updatePIDFile(os.Getpid()) // The old process tells whoever asked for the upgrade.
}

// ending reports whether the process has been replaced or told to stop.
func (p *process) ending() bool { return p.successor != nil || p.signals.stop.Err() != nil }

// forward passes a signal to the successor, and reports whether there is one.
func (p *process) forward(signal os.Signal) bool {
	if p.successor != nil {
		_ = p.successor.Signal(signal) // It may have been replaced in its turn.
	}
	return p.successor != nil
}

// replaceable says why the process cannot be upgraded, if so.
func (p *process) replaceable() error {
	switch err := handover.Possible(); {
	case err != nil:
		return err
	case p.ending():
		return errStopping
	case p.executable == "":
		return errors.New("the path of the running binary is unknown; restart meshgate instead")
	default:
		return nil
	}
}

func (p *process) plan(listening []handover.Socket, state handover.State) handover.Plan {
	return handover.Plan{
		Executable: p.executable, Args: os.Args[1:], Sockets: listening, State: state,
		Detach: systemd.Supervised(), ReadyTimeout: readyTimeout, FreezeTimeout: freezeTimeout,
	}
}

// handOver starts the next process and passes everything to it. On an error this one keeps serving.
func (p *process) handOver(upgrade func() (*handover.Successor, error)) (*handover.Successor, error) {
	p.log.Info("upgrading", "executable", p.executable)
	successor, err := upgrade()
	if err != nil {
		p.log.Error("upgrade failed; this process keeps serving", "error", err)
		return nil, fmt.Errorf("upgrade failed, and the running process keeps serving: %w", err)
	}
	return successor, nil
}

// giveWayTo follows a hand-over. It fails only to write the pid file.
func (p *process) giveWayTo(successor *handover.Successor) error {
	p.successor = successor
	p.replaced.Store(true)
	p.stopServing()
	p.notifyMainPID(successor.PID)
	// Whoever sees the pid file change must get the new process's answers.
	p.admin.stopAccepting(p.signals.abort)
	return p.updatePIDFile(successor.PID)
}

// reportUpgrade follows giveWayTo. It logs the upgrade, and returns the answer for
// whoever asked for it. The note and the counts tell of the connections that stayed.
func (p *process) reportUpgrade(note string, pidFileErr error, stayed ...slog.Attr) (string, error) {
	next, pause := p.successor, p.successor.Pause.Round(10*time.Microsecond)
	attrs := []slog.Attr{slog.Int("pid", next.PID), slog.String("version", next.Version), slog.Int("moved", next.Moved)}
	p.log.LogAttrs(context.Background(), slog.LevelInfo, "upgraded", append(append(attrs, stayed...), slog.Duration("pause", pause))...)
	message := fmt.Sprintf("upgraded to meshgate %s, process %d: moved %s, paused %s%s",
		next.Version, next.PID, admin.Count(next.Moved, "connection"), pause, note)
	if pidFileErr != nil {
		return "", fmt.Errorf("%s\nbut the pid file does not name the new process: %w", message, pidFileErr)
	}
	return message, nil
}

// retirement returns all that a process which has been replaced has left to wait for.
func (p *process) retirement(drain func(context.Context)) (wait func()) {
	ctx, late := p.signals.stop, p.signals.stop.Err() != nil
	if late { // The signal came too late to call the upgrade off.
		signal := os.Signal(syscall.SIGTERM)
		if p.signals.outcome() != nil {
			signal = restartSignal
		}
		p.forward(signal)
		ctx = p.signals.abort
	}
	return func() {
		drain(ctx)
		p.awaitPredecessor(ctx)
		p.successor.Close()
		// A unit that is stopping keeps its main process, and kills the rest when that exits.
		for late && systemd.Supervised() && ctx.Err() == nil && p.successor.Signal(syscall.Signal(0)) == nil {
			time.Sleep(pollInterval)
		}
	}
}

// exit comes last.
func (p *process) exit() {
	p.sockets.Close()
	if p.successor == nil {
		removePIDFile(p.flags.PIDFile)
	}
}
