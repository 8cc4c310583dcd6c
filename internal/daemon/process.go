package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/systemd"
)

func (g *gateway) inherit() (err error) {
	g.inherited, err = handover.Inherit(g.log)
	g.sockets, g.executable = g.inherited.Sockets, g.inherited.Executable
	return err
}

// failToStart tells the old process, if there is one, and returns the error to exit with.
func (g *gateway) failToStart(err error) error {
	if g.inherited.Predecessor != nil {
		g.inherited.Predecessor.Refuse(err)
	} else if !errors.Is(err, handover.ErrOffer) {
		return err
	}
	g.log.Error("cannot take over from the old process", "error", err)
	return ErrLogged
}

// succeed waits for the old process to let go, and then takes its place.
func (g *gateway) succeed(predecessor *handover.Predecessor) {
	predecessor.AwaitRelease(g.admin.observed.followReports)
	// The old process has named this one already, unless it has died.
	g.notifyMainPID(os.Getpid())
	_ = g.updatePIDFile(os.Getpid()) // The old process tells whoever asked for the upgrade.
}

// ending reports whether the process has been replaced or told to stop.
func (g *gateway) ending() bool { return g.successor != nil || g.signals.stop.Err() != nil }

// forward passes a signal to the successor, and reports whether there is one.
func (g *gateway) forward(signal os.Signal) bool {
	if g.successor != nil {
		_ = g.successor.Signal(signal) // It may have been replaced in its turn.
	}
	return g.successor != nil
}

// replaceable says why the process cannot be upgraded, if so.
func (g *gateway) replaceable() error {
	switch err := handover.Possible(); {
	case err != nil:
		return err
	case g.ending():
		return errStopping
	case g.executable == "":
		return errors.New("the path of the running binary is unknown; restart meshgate instead")
	default:
		return nil
	}
}

func (g *gateway) plan(listening []handover.Socket, state handover.State) handover.Plan {
	return handover.Plan{
		Executable: g.executable, Args: os.Args[1:], Sockets: listening, State: state,
		Detach: systemd.Supervised(), ReadyTimeout: readyTimeout, FreezeTimeout: freezeTimeout,
	}
}

// handOver starts the next process and passes everything to it. On an error this one keeps serving.
func (g *gateway) handOver(upgrade func() (*handover.Successor, error)) (*handover.Successor, error) {
	g.log.Info("upgrading", "executable", g.executable)
	successor, err := upgrade()
	if err != nil {
		g.log.Error("upgrade failed; this process keeps serving", "error", err)
		return nil, fmt.Errorf("upgrade failed, and the running process keeps serving: %w", err)
	}
	return successor, nil
}

// giveWayTo follows a hand-over. It fails only to write the pid file.
func (g *gateway) giveWayTo(successor *handover.Successor) error {
	g.successor = successor
	g.replaced.Store(true)
	g.stopServing()
	g.notifyMainPID(successor.PID)
	// Whoever sees the pid file change must get the new process's answers.
	g.admin.stopAccepting(g.signals.abort)
	return g.updatePIDFile(successor.PID)
}

// reportUpgrade follows giveWayTo. It logs the upgrade, and returns the answer for
// whoever asked for it. The note and the counts tell of the connections that stayed.
func (g *gateway) reportUpgrade(note string, pidFileErr error, stayed ...slog.Attr) (string, error) {
	next, pause := g.successor, g.successor.Pause.Round(10*time.Microsecond)
	attrs := []slog.Attr{slog.Int("pid", next.PID), slog.String("version", next.Version), slog.Int("moved", next.Moved)}
	g.log.LogAttrs(context.Background(), slog.LevelInfo, "upgraded", append(append(attrs, stayed...), slog.Duration("pause", pause))...)
	message := fmt.Sprintf("upgraded to meshgate %s, process %d: moved %s, paused %s%s",
		next.Version, next.PID, admin.Count(next.Moved, "connection"), pause, note)
	if pidFileErr != nil {
		return "", fmt.Errorf("%s\nbut the pid file does not name the new process: %w", message, pidFileErr)
	}
	return message, nil
}

// retirement returns all that a process which has been replaced has left to wait for.
func (g *gateway) retirement(drain func(context.Context)) (wait func()) {
	ctx, late := g.signals.stop, g.signals.stop.Err() != nil
	if late { // The signal came too late to call the upgrade off.
		signal := os.Signal(syscall.SIGTERM)
		if g.signals.outcome() != nil {
			signal = restartSignal
		}
		g.forward(signal)
		ctx = g.signals.abort
	}
	return func() {
		finishReports := g.admin.observed.reportLinks(g.successor)
		drain(ctx)
		g.awaitPredecessor(ctx)
		finishReports()
		g.successor.Close()
		// A unit that is stopping keeps its main process, and kills the rest when that exits.
		for late && systemd.Supervised() && ctx.Err() == nil && g.successor.Signal(syscall.Signal(0)) == nil {
			time.Sleep(pollInterval)
		}
	}
}

// exit comes last.
func (g *gateway) exit() {
	g.sockets.Close()
	if g.successor == nil {
		removePIDFile(g.flags.PIDFile)
	}
}
