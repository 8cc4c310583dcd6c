package app

import (
	"errors"
	"fmt"
	"time"

	"github.com/meshgate/meshgate/internal/hidden"
	"github.com/meshgate/meshgate/internal/sockets"
	"github.com/meshgate/meshgate/internal/upgrade"
)

const (
	readyTimeout = 10 * time.Second
	// clusterReadyTimeout also covers the first sync with the API server.
	clusterReadyTimeout = 40 * time.Second
	// freezeTimeout is well under the 21 s of silence at which Receptor drops a link.
	freezeTimeout = 5 * time.Second
)

func (g *gateway) upgrade() (string, error) {
	g.log.Info("upgrading", "executable", g.executable)
	successor, outcome, err := g.handOver()
	if err != nil {
		g.log.Error("upgrade failed; this process keeps serving", "error", err)
		return "", fmt.Errorf("upgrade failed, and the running process keeps serving: %w", err)
	}
	pidFileErr := g.giveWayTo(successor)

	var relayed, tunnelled int
	for _, conn := range g.proxy.Connections() {
		if conn.Transport == "tcp" || conn.Resumable {
			relayed++
		} else {
			tunnelled++
		}
	}
	g.tunnels.close()
	successor.Release()

	pause := outcome.Pause.Round(10 * time.Microsecond)
	g.log.Info("upgraded", "pid", successor.PID, "version", successor.Version,
		"moved", outcome.Moved, "relay", relayed, "tunnel", tunnelled, "pause", pause)
	message := fmt.Sprintf("upgraded to meshgate %s, process %d: moved %s, paused %s",
		successor.Version, successor.PID, count(outcome.Moved, "connection"), pause)
	if relayed+tunnelled > 0 {
		message += fmt.Sprintf("\n%s and %s cannot move: the old process closes them, and their peers will redial",
			count(relayed, "relay connection"), count(tunnelled, "tunnel connection"))
	}
	if pidFileErr != nil {
		return "", fmt.Errorf("%s\nbut the pid file does not name the new process: %w", message, pidFileErr)
	}
	return message, nil
}

func (g *gateway) upgradePossible() error {
	if g.flags.Engine == portableEngine {
		return errors.New("the portable engine cannot hand connections over; restart meshgate instead")
	}
	return g.replaceable()
}

func (g *gateway) handOver() (*upgrade.Successor, upgrade.Outcome, error) {
	successor, err := g.startSuccessor()
	if err != nil {
		return nil, upgrade.Outcome{}, err
	}
	outcome, err := successor.HandOver(g.signals.stop)
	return successor, outcome, err
}

func (g *gateway) startSuccessor() (*upgrade.Successor, error) {
	if err := g.upgradePossible(); err != nil {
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
	return upgrade.Start(plan)
}

// state is what moves to the next process, in an upgrade and in a restart.
func (g *gateway) state() upgrade.State {
	state := upgrade.State{Parts: g.admin.parts(g.log), Connections: hidden.Of(g.proxy).Mover}
	if gateway := g.tunnels.gateway.Load(); gateway != nil {
		state.Parts = append(state.Parts, upgrade.Part{Name: "tunnel", Save: gateway.Save, Load: gateway.Load})
	}
	return state
}

// listeningSockets returns what the next process must be given, valid until release.
func (g *gateway) listeningSockets() (listening []sockets.Socket, release func(), err error) {
	// The engine keeps its listeners to itself, so the registry gets duplicates.
	files, err := g.proxy.ListenerFiles()
	for address, file := range files {
		g.sockets.Add(sockets.Proxy, address, file)
	}
	return g.sockets.All(), func() {
		for _, file := range files {
			file.Close()
		}
	}, err
}
