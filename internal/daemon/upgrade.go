package daemon

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/handover"
)

const (
	readyTimeout = 10 * time.Second
	// clusterReadyTimeout also covers the first sync with the API server.
	clusterReadyTimeout = 40 * time.Second
	// freezeTimeout is well under the 21 s of silence at which Receptor drops a link.
	freezeTimeout = 5 * time.Second
)

func (g *gateway) upgrade() (string, error) {
	successor, err := g.handOver(g.startSuccessor)
	if err != nil {
		return "", err
	}
	pidFileErr := g.giveWayTo(successor)

	stayed, kind := len(g.proxy.Connections()), "relay"
	g.tunnels.close()
	successor.Release()

	if g.site != nil {
		kind = "passthrough"
	}
	var note string
	if stayed > 0 {
		note = fmt.Sprintf("\n%s cannot move: the old process drains them, and their peers will redial", admin.Count(stayed, kind+" connection"))
	}
	return g.reportUpgrade(note, pidFileErr, slog.Int(kind, stayed))
}

func (g *gateway) startSuccessor() (*handover.Successor, error) {
	if err := g.replaceable(); err != nil {
		return nil, err
	}
	listening, release, err := g.listeningSockets()
	defer release()
	if err != nil {
		return nil, err
	}
	plan := g.plan(listening, g.state())
	if g.flags.Kubernetes {
		plan.ReadyTimeout = clusterReadyTimeout
	}
	return handover.Upgrade(g.signals.stop, plan)
}

// state is what moves to the next process, in an upgrade and in a restart.
func (g *gateway) state() handover.State {
	if g.site != nil {
		return g.siteState()
	}
	state := handover.State{Parts: g.admin.parts(g.log), Connections: g.proxy}
	if gateway := g.tunnels.gateway.Load(); gateway != nil {
		state.Parts = append(state.Parts, handover.Part{Name: "tunnel", Save: gateway.Save, Load: gateway.Load})
	}
	return state
}

// listeningSockets returns what the next process must be given, valid until release.
func (g *gateway) listeningSockets() (listening []handover.Socket, release func(), err error) {
	// The engine keeps its listeners to itself, so the registry gets duplicates.
	files, err := g.proxy.ListenerFiles()
	for address, file := range files {
		g.sockets.Add(handover.RoleProxy, address, file)
	}
	return g.sockets.All(), func() {
		for _, file := range files {
			file.Close()
		}
	}, err
}
