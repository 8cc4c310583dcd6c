package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

const (
	// acceptPeriod lets a load balancer see /readyz fail before the port closes.
	acceptPeriod = 2 * time.Second
	pollInterval = 200 * time.Millisecond
)

func (g *gateway) shutDown() {
	g.notify(daemon.SdNotifyStopping)
	g.extendStopTimeout()
	g.log.Info("shutting down; a second signal stops at once",
		"connections", g.proxy.Stats().Admitted, "drain", g.settings.Proxy.Timeouts.Drain)
	// Nothing can watch /readyz without the metrics listener, and someone who
	// presses Ctrl-C is no load balancer. Nor is there one before a site.
	watched := g.admin.web != nil && g.site == nil && !errors.Is(context.Cause(g.signals.stop), errInterrupted)
	g.await(func() {
		if watched {
			select {
			case <-time.After(acceptPeriod):
			case <-g.signals.abort.Done():
			}
		}
		g.drain(g.signals.abort)
		g.awaitPredecessor(g.signals.abort)
	})
}

func (g *gateway) drain(ctx context.Context) {
	defer g.tunnels.drain(ctx, time.Now())
	if err := g.proxy.Shutdown(ctx); err != nil && ctx.Err() == nil {
		g.log.Warn("the drain did not end cleanly", "error", err)
	}
}

// close releases whatever start got as far as making.
func (g *gateway) close() {
	g.stopRunning()
	g.inherited.Close()
	if g.proxy != nil {
		_ = g.proxy.Close() // There is no one left to tell.
	}
	g.tunnels.close()
	if g.site != nil {
		g.site.Close()
	}
	timeout := lastRepliesTimeout
	if g.successor != nil {
		timeout = clusterReadyTimeout + 2*freezeTimeout // for a forwarded upgrade
	}
	g.admin.close(g.signals.abort, timeout)
	if g.certs != nil {
		g.certs.Close()
	}
	g.background.Wait()
	g.sockets.Close()
	if g.successor == nil {
		removePIDFile(g.flags.PIDFile)
	}
}
