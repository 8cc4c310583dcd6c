package compare

import (
	"context"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// upgrades is how many there are, unless --rounds is lower. Each is a round.
const upgrades = 20

// upgrade times the pause as a peer sees it.
var upgrade = generate(func(g generated) error {
	gateway, err := g.instanceOf(g.meshgate())
	if err != nil {
		return err
	}
	links, err := g.Open(gateway.addr, g.idle)
	if err != nil {
		return err
	}
	client, pid := admin.Client{Socket: gateway.controlSocket()}, gateway.process.PID()
	defer func() { _ = gateway.process.SignalDescendant(pid, os.Kill) }() // It may be gone already.
	replace := func() error {
		// Left halfway, an upgrade would leave a process whose ID is not known here.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(g.ctx), time.Minute)
		defer cancel()
		if _, err := client.Upgrade(ctx); err != nil {
			return err
		}
		for process.Alive(pid) && ctx.Err() == nil {
			time.Sleep(5 * time.Millisecond)
		}
		successor, err := client.Status(ctx, admin.Filter{Limit: 1})
		if err == nil {
			pid = successor.PID
		}
		return err
	}
	for len(g.rounds) < min(upgrades, g.options.rounds) && g.ctx.Err() == nil {
		pause, err := links.LongestPause(replace)
		if err != nil {
			return err
		}
		g.rounds = append(g.rounds, round{meshgate: {pause.Seconds() * 1e3}})
	}
	return links.Check()
})
