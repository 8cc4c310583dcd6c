package app

import (
	"errors"
	"syscall"

	"github.com/meshgate/meshgate/internal/upgrade"
)

// restart leaves the listeners and the connections with systemd, for the next
// process. If it returns false nothing has changed, and the caller drains.
func (g *gateway) restart() bool {
	g.log.Info("restarting", "connections", g.proxy.Stats().Admitted)
	g.extendStopTimeout()
	g.await(func() { g.awaitPredecessor(g.signals.abort) })
	if g.signals.abort.Err() != nil {
		return false
	}
	listening, release, err := g.listeningSockets()
	defer release()
	var stored int
	if err == nil {
		stored, err = upgrade.Store(listening, g.state())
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
func (p *process) bindAfterRestart(bind func() error) error {
	err := bind()
	if p.inherited.Restarted() && errors.Is(err, syscall.EADDRINUSE) {
		p.sockets.CloseInherited()
		err = bind()
	}
	return err
}
