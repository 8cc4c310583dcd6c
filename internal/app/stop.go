package app

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/meshgate/meshgate/internal/systemd"
)

const (
	// acceptPeriod lets a load balancer see /readyz fail before the port closes.
	acceptPeriod = 2 * time.Second
	pollInterval = 50 * time.Millisecond
)

func (g *gateway) shutDown() {
	g.notify(daemon.SdNotifyStopping)
	g.extendStopTimeout()
	g.log.Info("shutting down; a second signal stops at once",
		"connections", g.proxy.Stats().Admitted, "drain", g.settings.Proxy.Timeouts.Drain)
	// Nothing can watch /readyz without the metrics listener, and someone who
	// presses Ctrl-C is no load balancer.
	watched := g.admin.web != nil && !errors.Is(context.Cause(g.signals.stop), errInterrupted)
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
		g.drain(ctx)
		g.awaitPredecessor(ctx)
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
	timeout := lastRepliesTimeout
	if g.successor != nil {
		timeout = clusterReadyTimeout + 2*freezeTimeout // for a forwarded upgrade
	}
	g.admin.close(g.signals.abort, timeout)
	if g.certs != nil {
		g.certs.Close()
	}
	g.sockets.Close()
	g.background.Wait()
	if g.successor == nil {
		removePIDFile(g.flags.PIDFile)
	}
}
