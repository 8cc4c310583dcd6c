package admin

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

// Process is what the program around a proxy knows of itself.
type Process struct {
	// OldProcessDraining is true while the process that an upgrade replaced still has links.
	OldProcessDraining bool `json:"old_process_draining"`
	// Draining is true once it has been told to stop.
	Draining bool   `json:"draining"`
	Config   Config `json:"config"`
	// Forbidden has a line of advice for each kind of the cluster that may not be listed.
	Forbidden []string `json:"-"`
}

// Config says which configuration is in force.
type Config struct {
	// File and SHA256, which is of the file's bytes, are empty without a file.
	File     string    `json:"file"`
	SHA256   string    `json:"sha256"`
	LoadedAt time.Time `json:"loaded_at"`
	// ReloadError is empty unless the last reload failed.
	ReloadError    string    `json:"reload_error,omitempty"`
	ReloadFailedAt time.Time `json:"reload_failed_at,omitzero"`
}

const (
	// nearLimit is the same share as the alert's.
	nearLimit = 0.8
	// namedInProblem bounds the examples in one problem.
	namedInProblem = 3
)

// phrases is a list that is built from conditions.
type phrases []string

func (p *phrases) addIf(holds bool, format string, args ...any) {
	if holds {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

// problems lists what is wrong, the gravest first. No filter narrows it.
func problems(process Process, stats proxy.Stats, list nodes.List) []string {
	found := phrases{}
	found.addIf(process.Draining, "the gateway is draining, and will exit")
	found.addIf(process.Config.ReloadError != "", "the last reload failed, so the old configuration still runs")
	found.addIf(len(process.Forbidden) > 0, "no new route is served from the cluster (%s)", examples(process.Forbidden))

	down, empty, backends, held := survey(stats.Routes, false)
	found.addIf(len(down) > 0, "%d of %s %s down (%s)",
		len(down), Count(backends, "backend"), verb(len(down), "is", "are"), examples(down))
	found = append(found, hopProblems(list.Hops)...)
	found.addIf(len(empty) > 0, "%s %s no backend (%s)", Count(len(empty), "route"), verb(len(empty), "has", "have"), examples(empty))
	found.addIf(held > 0, "%s held", are(held, "peer"))
	var failing, absent, flapping, expiring int
	for i := 0; i < len(list.Nodes) && list.Nodes[i].Trouble; i++ {
		switch node := &list.Nodes[i]; {
		case node.State == nodes.Failing:
			failing++
		case node.Flapping:
			flapping++
		case node.State == nodes.Absent:
			absent++
		case node.ExpiresSoon(list.Time):
			expiring++
		}
	}
	found.addIf(failing > 0, "%s failing", are(failing, "node"))
	found.addIf(absent > 0, "%s absent", are(absent, "node"))
	found.addIf(flapping > 0, "%s flapping", are(flapping, "node"))
	found.addIf(expiring > 0, "%s near certificate expiry", are(expiring, "node"))
	found = append(found, awxProblems(&list)...)
	found.addIf(stats.MaxConnections > 0 && float64(stats.Admitted) > nearLimit*float64(stats.MaxConnections),
		"%d of %d connections are in use", stats.Admitted, stats.MaxConnections)
	return found
}

// survey looks at the routes that carry a mesh, or else at the others. Among those, one with no backend is listed as down.
func survey(routes []proxy.RouteStats, notMesh bool) (down, empty []string, backends, held int) {
	seen := map[string]bool{}
	for _, route := range routes {
		if route.NotMesh != notMesh {
			continue
		}
		held += route.Held
		if len(route.Backends) == 0 && notMesh {
			down = append(down, route.Host)
		} else if len(route.Backends) == 0 && !route.Removed {
			empty = append(empty, route.Host)
		}
		for _, backend := range route.Backends {
			if !backend.Up && !seen[backend.Address] {
				down = append(down, backend.Address)
			}
			seen[backend.Address] = true
		}
	}
	return down, empty, len(seen), held
}

func hopProblems(hops []nodes.Hop) (found phrases) {
	for _, hop := range hops {
		found.addIf(hop.Flapping, "the hop at %s has dropped its links %d times in 10 minutes", hop.Address, hop.RecentDrops)
	}
	return found
}

// Count writes a number with its noun, as in "2 routes".
func Count(n int, noun string) string { return fmt.Sprintf("%d %s", n, verb(n, noun, noun+"s")) }

// are starts a sentence, as in "2 routes are".
func are(n int, noun string) string { return Count(n, noun) + " " + verb(n, "is", "are") }

func verb(n int, singular, plural string) string {
	if n == 1 {
		return singular
	}
	return plural
}

// examples lists the first few names.
func examples(names []string) string {
	if len(names) > namedInProblem {
		return strings.Join(names[:namedInProblem], ", ") + ", ..."
	}
	return strings.Join(names, ", ")
}

// lossyShare is the loss that holds Reno to about 3 Mbit/s at a round trip of 100 ms.
const lossyShare = 0.002

// hints names the links whose jobs would be faster with BBR. No filter narrows it.
func hints(connections []proxy.ConnInfo) []string {
	var overTCP, overQUIC []string
	for i := range connections {
		conn := &connections[i]
		lossy := conn.Loss >= lossyShare && conn.RTT >= pump.LongPath
		if !lossy || conn.CongestionControl == "" || pump.IsBBR(conn.CongestionControl) {
			continue
		}
		name := cmp.Or(conn.Node, conn.Site, conn.Peer.Addr().String())
		if conn.Transport == "quic" {
			overQUIC = append(overQUIC, name)
		} else {
			overTCP = append(overTCP, name)
		}
	}
	found := phrases{}
	hint := func(names []string, fix string) {
		found.addIf(len(names) > 0, "%s %s packets, and would be faster with BBR (%s): %s",
			Count(len(names), "link"), verb(len(names), "loses", "lose"), examples(names), fix)
	}
	hint(overTCP, "on the host, run modprobe tcp_bbr, and leave congestion_control at auto")
	hint(overQUIC, "let the site use the tls carrier")
	return found
}
