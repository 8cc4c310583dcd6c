package compare

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const (
	bareHandOver = "Bare hand-over"
	upgrades     = 20
	handOvers    = 5
)

// upgradeSuite sets an upgrade's pause beside the least that it could be.
func upgradeSuite(l *lab) (table, error) {
	b, err := newPassthroughBench(l)
	if err != nil {
		return table{}, err
	}
	defer b.traffic.Close()
	bare := entrant{product: bareHandOver, start: func(build) (*instance, error) { return &instance{}, nil }}
	what := fmt.Sprintf("%d upgrades of %s links", upgrades, number(float64(l.idle)))
	made, err := l.tabulate("Upgrade", []string{bareHandOver, meshgate}, experiment{
		name: "upgrade", entrants: []entrant{bare, b.meshgate()}, placement: unpinned, fresh: true,
		figures: []figure{{"The longest pause in " + what + ": ms", false, 1.5}, {"Their median pause: ms", false, 0}},
		measureAll: func(running []*instance) ([][]float64, error) {
			defer b.traffic.Reset()
			gateway := running[1]
			links, err := b.traffic.Open(gateway.addr, l.idle)
			if err != nil {
				return nil, err
			}
			floor, err := medianHandOver(links.Descriptors())
			if err != nil {
				return nil, fmt.Errorf("bare hand-over: %w", err)
			}
			pauses, err := timeUpgrades(l.ctx, gateway, links)
			if err != nil {
				return nil, err
			}
			return [][]float64{{floor, floor}, {slices.Max(pauses), quantile(pauses, 0.5)}}, nil
		},
	})
	made.Notes = []string{"The bare hand-over passes two sockets for each link to a waiting process, and does nothing else. Both rows show its median."}
	return made, err
}

// medianHandOver is in milliseconds.
func medianHandOver(fds []int) (float64, error) {
	var times []float64
	for range handOvers {
		took, err := rig.HandOver(fds)
		if err != nil {
			return 0, err
		}
		times = append(times, took.Seconds()*1e3)
	}
	return quantile(times, 0.5), nil
}

// timeUpgrades returns each pause in milliseconds, as a peer sees it, and ends the gateway.
func timeUpgrades(ctx context.Context, gateway *instance, links generator.Held) (pauses []float64, err error) {
	client, pid := admin.Client{Socket: gateway.controlSocket()}, gateway.process.PID()
	defer func() { _ = gateway.process.SignalDescendant(pid, os.Kill) }() // It may be gone already.
	upgrade := func() error {
		// Left halfway, an upgrade would leave a process whose ID is not known here.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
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
	for i := range upgrades {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		pause, err := links.LongestPause(upgrade)
		if err != nil {
			return nil, fmt.Errorf("upgrade %d: %w", i+1, err)
		}
		pauses = append(pauses, pause.Seconds()*1e3)
	}
	return pauses, links.Check()
}
