package app

import (
	"fmt"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// notify does nothing unless a service manager has set NOTIFY_SOCKET.
func (g *gateway) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		g.log.Warn("systemd was not notified", "state", state, "error", err)
	}
}

func (g *gateway) notifyReady() {
	g.notify(fmt.Sprintf("%s\nSTATUS=Serving %s", daemon.SdNotifyReady, count(g.routeCount, "route")))
}

func (g *gateway) notifyMainPID(pid int) { g.notify(fmt.Sprintf("MAINPID=%d", pid)) }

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
	if interval == 0 {
		os.Unsetenv("WATCHDOG_USEC")
		return
	}
	g.background.Go(func() {
		ticker := time.NewTicker(max(interval/3, time.Millisecond))
		defer ticker.Stop()
		for !g.replaced.Load() {
			g.proxy.Stats()
			g.notify(daemon.SdNotifyWatchdog)
			select {
			case <-ticker.C:
			case <-g.closing:
				return
			}
		}
	})
}
