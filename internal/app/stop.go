package app

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// acceptPeriod lets a load balancer see /readyz fail before the port closes.
const acceptPeriod = 2 * time.Second

func (g *gateway) shutDown() {
	g.notify(daemon.SdNotifyStopping)
	g.log.Info("shutting down; a second signal stops at once",
		"connections", g.proxy.Stats().Admitted, "drain", g.settings.Proxy.Timeouts.Drain)
	// Nothing can watch /readyz without the metrics listener, and someone who
	// presses Ctrl-C is no load balancer.
	if g.admin.web != nil && !errors.Is(context.Cause(g.signals.stop), errInterrupted) {
		select {
		case <-time.After(acceptPeriod):
		case <-g.signals.abort.Done():
		}
	}
	g.drain(g.signals.abort)
}

// retire closes the connections that could not move. The signals that were
// meant for the gateway go on to the process that is now the gateway.
func (g *gateway) retire() {
	ctx := g.signals.stop
	if ctx.Err() != nil { // It came too late to call the upgrade off.
		_ = g.successor.Signal(syscall.SIGTERM) // It may have had its own.
		ctx = g.signals.abort
	}
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		g.drain(ctx)
	}()
	for {
		var signal os.Signal
		select {
		case signal = <-g.signals.reload:
		case signal = <-g.signals.upgrade:
		case <-drained:
			if len(g.signals.reload)+len(g.signals.upgrade) == 0 {
				return
			}
			continue
		}
		_ = g.successor.Signal(signal) // It may have been replaced in its turn.
	}
}

func (g *gateway) drain(ctx context.Context) {
	if err := g.proxy.Shutdown(ctx); err != nil && ctx.Err() == nil {
		g.log.Warn("the drain did not end cleanly", "error", err)
	}
	g.log.Info("stopped", "pid", os.Getpid())
}

// close releases whatever start got as far as making.
func (g *gateway) close() {
	g.stopServing()
	close(g.closing)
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
