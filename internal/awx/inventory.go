// Package awx reads which nodes AWX has, and how it finds them.
//
// A [Watcher] reads AWX's instances and addresses (client.go), works out which of
// them dial this gateway (inventory.go), resolves their names (resolve.go), and
// publishes the result as a [View]. It only ever reads, and no traffic waits for it.
package awx

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/proxy"
)

// checkTimeout keeps a slow AWX from holding up whoever checks a configuration.
const checkTimeout = 30 * time.Second

// inventory is AWX's two lists. Its JSON form crosses upgrades, so fields can be added but never changed.
type inventory struct {
	Instances []instance `json:"instances"`
	Addresses []address  `json:"addresses"`
}

type instance struct {
	ID int `json:"id"`
	// Hostname is the node's ID.
	Hostname    string `json:"hostname"`
	Type        string `json:"node_type"`
	State       string `json:"node_state"`
	Enabled     bool   `json:"enabled"`
	Errors      string `json:"errors"`
	JobsRunning int    `json:"jobs_running"`
	// Peers holds the IDs of the addresses that it dials.
	Peers []int `json:"peers"`
}

type address struct {
	ID       int    `json:"id"`
	Instance int    `json:"instance"`
	Host     string `json:"address"`
	Internal bool   `json:"is_internal"`
	// Canonical marks an instance's own listener, as opposed to an ingress before it.
	Canonical        bool `json:"canonical"`
	FromControlNodes bool `json:"peers_from_control_nodes"`
}

// routes is what decides which of AWX's addresses lead here.
type routes struct {
	// kinds is by host.
	kinds  map[string]routeKind
	hostOf func(dialled string) string
}

type routeKind struct{ mesh, relay, exact bool }

func routesOf(settings *config.Settings) routes {
	r := routes{kinds: map[string]routeKind{}, hostOf: proxy.Matcher(settings.Proxy.Routes)}
	for _, route := range settings.Proxy.Routes {
		_, relay := settings.Relays[route.Host]
		r.kinds[route.Host] = routeKind{mesh: !route.NotMesh, relay: relay, exact: route.ExactAddress}
	}
	return r
}

// match returns the host of the route that takes an address, if that route carries a mesh.
func (r routes) match(dialled string) string {
	if host := r.hostOf(dialled); r.kinds[host].mesh {
		return host
	}
	return ""
}

// entrance is an external address, with its hop and the route that takes it, if any.
type entrance struct {
	address
	hop   *instance
	route string
}

// entrances lists the external addresses of the hops named, or of all if none is.
func (inv inventory) entrances(r routes, hops []string) (found []entrance) {
	byID := make(map[int]*instance, len(inv.Instances))
	hops = slices.Sorted(slices.Values(hops))
	for i := range inv.Instances {
		in := &inv.Instances[i]
		if _, named := slices.BinarySearch(hops, in.Hostname); named || len(hops) == 0 {
			byID[in.ID] = in
		}
	}
	for _, a := range inv.Addresses {
		if hop := byID[a.Instance]; hop != nil && !a.Internal {
			// A catch-all would otherwise claim every execution node that listens.
			if route := r.match(a.Host); route != "*" || hop.Type == "hop" || len(hops) > 0 {
				found = append(found, entrance{a, hop, route})
			}
		}
	}
	return found
}

// Check reads AWX once, and names each way in which it and the routes disagree.
// A failure to read is one more warning, so that AWX can block nothing.
func Check(ctx context.Context, settings *config.Settings) (warnings []string) {
	if settings.AWX == nil {
		return nil
	}
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	inv, err := read(ctx, settings.AWX)
	if err != nil {
		warn("the routes were not compared with AWX: %s", logging.Printable(err.Error()))
		return warnings
	}
	dialled := map[int]bool{} // by the ID of a hop
	for _, a := range inv.Addresses {
		dialled[a.Instance] = dialled[a.Instance] || a.FromControlNodes
	}
	r := routesOf(settings)
	used, hops := map[string]bool{}, map[string]bool{}
	for _, e := range inv.entrances(r, settings.AWX.Hops) {
		used[e.route], hops[e.hop.Hostname] = true, true
		switch {
		case e.route == "" && (!e.Canonical || len(settings.AWX.Hops) > 0):
			warn("AWX's hop %q has the external address %.255q, which no route takes; add one, or name this gateway's hops in awx.hops",
				e.hop.Hostname, e.Host)
		case e.route != "" && !dialled[e.Instance] && len(e.hop.Peers) == 0:
			warn("route %s leads to AWX's hop %q, which has no internal address that the control nodes peer with", e.route, e.hop.Hostname)
		}
	}
	for _, hop := range settings.AWX.Hops {
		if !hops[hop] {
			warn("awx.hops names %q, but AWX has no such hop with an external address", hop)
		}
	}
	for _, e := range inv.entrances(r, nil) {
		used[e.route] = true
	}
	for _, host := range slices.Sorted(maps.Keys(r.kinds)) {
		if r.kinds[host].mesh && !used[host] {
			warn("route %s takes no external address of a hop in AWX; register the hop with both of its addresses, or correct the route", host)
		}
	}
	return warnings
}
