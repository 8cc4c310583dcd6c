package daemon

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/systemd"
)

const (
	// loopTimeout is far above a busy loop's round, and below the chart's timeout for a probe.
	loopTimeout = 3 * time.Second
	// unitWatchdog is WatchdogSec in the packaged units.
	unitWatchdog = 30 * time.Second
	// stopMargin covers what a stop takes besides the drain.
	stopMargin = 30 * time.Second
)

var errLoopStuck = fmt.Errorf("an event loop has not answered for %s, so its links carry nothing", loopTimeout)

// checkLoops is the gateway's health, for the watchdog and for /healthz.
func (p *process) checkLoops(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, loopTimeout, errLoopStuck)
	defer cancel()
	return p.proxy.Ping(ctx)
}

// notify does nothing unless a service manager has set NOTIFY_SOCKET.
func (p *process) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		p.log.Warn("systemd was not notified", "state", state, "error", err)
	}
}

func (p *process) notifyReady() {
	p.notify(fmt.Sprintf("%s\nSTATUS=Serving %s", daemon.SdNotifyReady, admin.Count(p.routeCount, "route")))
}

// notifyMainPID waits for systemd, so that any signal sent later goes to that process.
func (p *process) notifyMainPID(pid int) {
	if state := fmt.Sprintf("MAINPID=%d", pid); !systemd.InUnit() {
		p.notify(state)
	} else if err := systemd.Notify(state); err != nil {
		p.log.Warn("systemd may not know of the new process", "error", err)
	}
}

// extendStopTimeout keeps TimeoutStopSec from cutting a drain that was configured to be longer.
func (p *process) extendStopTimeout() {
	timeouts := p.settings.Proxy.Timeouts
	p.notify(fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (timeouts.Drain + timeouts.TransferDrain + stopMargin).Microseconds()))
}

// feedWatchdog reports to systemd for as long as the proxy answers, through a
// drain too, until the process exits or is replaced.
func (p *process) feedWatchdog() {
	interval, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		p.log.Warn("the watchdog's settings are not valid", "error", err)
	}
	// A successor has another ID. Without the variable it takes the watchdog for its own.
	os.Unsetenv("WATCHDOG_PID")
	if interval == 0 && p.site != nil && systemd.InUnit() {
		// A site that an upgrade started may have the environment of a unit that had no
		// watchdog. Before 240, systemd starts one as soon as it rereads the unit.
		interval = unitWatchdog
	}
	if interval == 0 {
		os.Unsetenv("WATCHDOG_USEC")
		return
	}
	feed := func(time.Time) {
		p.proxy.Stats() // It hangs if one of the proxy's locks is never released.
		if err := p.checkLoops(context.Background()); err != nil {
			p.log.Error("systemd's watchdog is not fed", "error", err)
		} else {
			p.notify(daemon.SdNotifyWatchdog)
		}
	}
	p.background.Go(func() {
		feed(time.Now())
		resource.EveryByTicker(p.serving, max(interval/3, time.Millisecond), feed)
	})
}
