package daemon

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/systemd"
)

// loopTimeout is far above a busy loop's round, and below the chart's timeout for a probe.
const loopTimeout = 3 * time.Second

// unitWatchdog is WatchdogSec in the packaged units.
const unitWatchdog = 30 * time.Second

// stopMargin covers what a stop takes besides the drain.
const stopMargin = 30 * time.Second

var errLoopStuck = fmt.Errorf("an event loop has not answered for %s, so its links carry nothing", loopTimeout)

// checkLoops is the gateway's health, for the watchdog and for /healthz.
func (g *gateway) checkLoops(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, loopTimeout, errLoopStuck)
	defer cancel()
	return g.proxy.Ping(ctx)
}

// notify does nothing unless a service manager has set NOTIFY_SOCKET.
func (g *gateway) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		g.log.Warn("systemd was not notified", "state", state, "error", err)
	}
}

func (g *gateway) notifyReady() {
	g.notify(fmt.Sprintf("%s\nSTATUS=Serving %s", daemon.SdNotifyReady, admin.Count(g.routeCount, "route")))
}

// notifyMainPID waits for systemd, so that any signal sent later goes to that process.
func (g *gateway) notifyMainPID(pid int) {
	if state := fmt.Sprintf("MAINPID=%d", pid); !systemd.InUnit() {
		g.notify(state)
	} else if err := systemd.Notify(state); err != nil {
		g.log.Warn("systemd may not know of the new process", "error", err)
	}
}

// extendStopTimeout keeps TimeoutStopSec from cutting a drain that was configured to be longer.
func (g *gateway) extendStopTimeout() {
	timeouts := g.settings.Proxy.Timeouts
	g.notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (timeouts.Drain + timeouts.TransferDrain + stopMargin).Microseconds()))
}

// awaitPredecessor waits for the process that this one replaced to finish its
// drain, because systemd kills the rest of a unit when its main process exits.
// A process that has been replaced in its turn waits too, to pass on its reports.
func (g *gateway) awaitPredecessor(ctx context.Context) {
	if old := g.inherited.Predecessor; old != nil && (systemd.Supervised() || g.successor != nil) {
		select {
		case <-old.Drained():
		case <-ctx.Done():
		}
	}
}

func (g *gateway) notifyReloading() {
	g.notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// feedWatchdog reports to systemd for as long as the proxy answers, through a
// drain too, until the process exits or is replaced.
func (g *gateway) feedWatchdog() {
	interval, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		g.log.Warn("the watchdog's settings are not valid", "error", err)
	}
	// A successor has another ID. Without the variable it takes the watchdog for its own.
	os.Unsetenv("WATCHDOG_PID")
	if interval == 0 && g.site != nil && systemd.InUnit() {
		// A site that an upgrade started may have the environment of a unit that had no
		// watchdog. Before 240, systemd starts one as soon as it rereads the unit.
		interval = unitWatchdog
	}
	if interval == 0 {
		os.Unsetenv("WATCHDOG_USEC")
		return
	}
	g.background.Go(func() {
		ticker := time.NewTicker(max(interval/3, time.Millisecond))
		defer ticker.Stop()
		for !g.replaced.Load() {
			g.proxy.Stats() // It hangs if one of the proxy's locks is never released.
			if err := g.checkLoops(context.Background()); err != nil {
				g.log.Error("systemd's watchdog is not fed", "error", err)
			} else {
				g.notify(daemon.SdNotifyWatchdog)
			}
			select {
			case <-ticker.C:
			case <-g.running.Done():
				return
			}
		}
	})
}
