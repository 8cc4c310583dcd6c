package daemon

import (
	"errors"
	"syscall"

	"github.com/meshgate/meshgate/internal/handover"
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
	g.await(func() {
		g.awaitPredecessor(g.signals.abort)
		g.proxy.DrainUnmovable(g.signals.abort)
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
