package config

import (
	"fmt"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

const (
	balanceFailover         = "failover"
	balanceLeastConnections = "least_connections"
)

func (r *fileReader) readRoutes(v value) {
	r.settings.namesRoutes = v.given()
	if v.given() && IsNull(v.node) {
		r.settings.cutShort = v.errorf(`nothing follows, as if the file were cut short; write "routes: []" for no routes`)
	}
	entries := v.entries(maxRoutes)
	r.settings.Proxy.Routes = make([]proxy.Route, 0, len(entries))
	for _, entry := range entries {
		if r.gaveUp() {
			return
		}
		r.readRoute(entry.block(routeSchema))
	}
}

func (r *fileReader) readRoute(b block) {
	b.require("host", "backends")
	route := proxy.Route{Source: sourceFile}
	if host := b.get("host"); read(host, &route.Host, parseRouteHost) {
		if first, taken := r.hostLines[route.Host]; taken {
			host.failf("duplicate host: %s already has a route on line %d", route.Host, first)
		} else {
			r.hostLines[route.Host] = host.line
		}
		r.settings.warnOfHostHabit(host.position, route.Host)
	}

	var relay Relay
	if v := b.get("relay"); v.given() {
		relay = r.readRelay(v.block(relaySchema))
		r.settings.Relays[route.Host] = relay
		route.AllowPlaintext = relay.AllowUnauthenticated
	}

	for _, item := range b.get("backends").items() {
		for line := range strings.SplitSeq(item.node.Value, ",") {
			r.settings.warnOfOptionHabits(item.position, splitList(line))
		}
	}
	route.Backends = withoutRepeats(readList(b.get("backends"), maxBackends, func(text string) (string, error) {
		return parseBackend(text, relay.BackendProtocol)
	}))
	if len(route.Backends) == 0 && b.sound() {
		b.get("backends").failf("a route needs at least one backend")
	}

	route.AllowFrom = readNetworks(b.get("allow_from"))
	b.refuseEmptyAllowList("allow_from", len(route.AllowFrom))

	var balance string
	read(b.get("balance"), &balance, keyword(balanceFailover, balanceLeastConnections))
	route.LeastConnections = balance == balanceLeastConnections
	read(b.get("send_proxy"), &route.SendProxy, parseProxyVersion)

	mesh := true
	read(b.get("mesh"), &mesh, ParseBool)
	route.NotMesh = !mesh
	if route.NotMesh && b.get("relay").given() {
		b.get("mesh").failf("a relay carries only Receptor; remove either key")
	}

	r.settings.Proxy.Routes = append(r.settings.Proxy.Routes, route)
}

// refuseEmptyAllowList stops a list whose last entry was removed, or that a
// template left empty, from letting everyone in.
func (b block) refuseEmptyAllowList(key string, size int) {
	if v := b.get(key); v.given() && size == 0 && b.sound() {
		v.failf("the list is empty; remove the key to allow everyone, or the route to allow no one")
	}
}

func parseProxyVersion(text string) (int, error) {
	switch foldWord(text) {
	case "v1", "1":
		return 1, nil
	case "v2", "2":
		return 2, nil
	case "none", "off", "no", "false", "0":
		return 0, nil
	default:
		return 0, fmt.Errorf("%s is not one of v1, v2 or none", quote(text))
	}
}
