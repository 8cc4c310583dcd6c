package compare

import (
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
)

// fastPath holds 6 MB, more than Linux's default limit on a send buffer, so
// buffers set the speed. Jumbo frames keep the mirror from setting it.
var fastPath = mirror.Path{Delay: 25 * time.Millisecond, BitsPerSecond: 1e9, MTU: 9000}

// slowStart is long enough for the window and the buffers to grow.
const slowStart = 700 * time.Millisecond

// distant has the node far from the proxy, and the hop beside it.
func (b passthroughBench) distant(entrants []entrant) []experiment {
	if !rig.Isolated() {
		b.leaveOut("distant-up and distant-down", "they need a network namespace of their own")
		return nil
	}
	if err := mirror.Available(); err != nil {
		b.leaveOut("distant-up and distant-down", err.Error())
		return nil
	}
	setUp := func() (func(), error) {
		path, err := mirror.Open(fastPath)
		if err != nil {
			return nil, err
		}
		b.proxyHost = path.Own
		return func() {
			b.proxyHost = netip.Addr{}
			path.Close()
		}, nil
	}
	transfer := func(toHop bool) func(*instance) ([]float64, error) {
		return b.measuring(func(run generator.Run) (generator.Result, error) {
			run.Proxy = netip.AddrPortFrom(b.proxyHost.Next(), run.Proxy.Port())
			run.WarmUp, run.Time = slowStart, max(2*run.Time, 4*fastPath.Delay)
			return b.traffic.Transfer(run, toHop)
		}, gigabitsPerSecond)
	}
	return []experiment{{
		name: "distant-up", entrants: entrants, setUp: setUp, measure: transfer(true),
		figures: []figure{{"One stream from a node at a round trip of 50 ms: Gbit/s", true, 0.95}},
	}, {
		name: "distant-down", entrants: entrants, setUp: setUp, measure: transfer(false),
		figures: []figure{{"One stream to a node at a round trip of 50 ms: Gbit/s", true, 0.95}},
	}}
}
