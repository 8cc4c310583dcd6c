package daemon

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/proxy"
)

// restart leaves the listeners and the connections with systemd, for the next
// process. If it returns false nothing has changed, and the caller drains.
func (g *gateway) restart() bool {
	if g.flags.Engine == portableEngine {
		g.log.Warn("the portable engine cannot keep connections through a restart, so they are drained")
		return false
	}
	g.log.Info("restarting", "connections", g.proxy.Stats().Admitted)
	g.extendStopTimeout()
	g.restarting.Store(true)
	limit := g.settings.Proxy.Timeouts.TransferDrain
	g.await(func() {
		ctx, cancel := context.WithTimeout(g.signals.abort, limit)
		defer cancel()
		g.awaitPredecessor(g.signals.abort)
		g.awaitTransfers(ctx)
	})
	g.restarting.Store(false)
	if g.signals.abort.Err() != nil {
		return false
	}
	listening, release, err := g.listeningSockets()
	defer release()
	var stored int
	if err == nil {
		stored, err = handover.Store(listening, g.state())
	}
	if err != nil {
		g.log.Warn("the connections cannot be kept through this restart, so they are drained", "error", err)
		return false
	}
	g.log.Info("left the connections with systemd", "connections", stored)
	return true
}

// awaitTransfers waits for a moment at which the restart would cut no transfer.
func (g *gateway) awaitTransfers(ctx context.Context) {
	wouldBeCut := func(conn proxy.ConnInfo) bool { return !conn.Movable && conn.Activity == activity.Transfer }
	for first := true; slices.ContainsFunc(g.proxy.Connections(), wouldBeCut); first = false {
		if first {
			g.log.Info("waiting for transfers on links that cannot be kept; the gateway serves meanwhile")
			g.notify("STATUS=Waiting for transfers to end before the restart")
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			g.log.Warn("the wait for transfers is over, so the restart cuts them and their jobs may fail")
			return
		}
	}
}

// bindAfterRestart frees the ports from before a restart if they are in the way,
// as when :443 has become 10.0.0.5:443.
func (g *gateway) bindAfterRestart(bind func() error) error {
	err := bind()
	if g.inherited.Restarted() && errors.Is(err, syscall.EADDRINUSE) {
		g.sockets.CloseInherited()
		err = bind()
	}
	return err
}
