package proxy

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// table is a compiled configuration. It never changes; Apply swaps in a new one.
type table struct {
	timeouts Timeouts
	limits   Limits
	// pending says that more routes are expected.
	pending  bool
	noTunnel bool
	byHost   map[string]*route
	byAddr   map[netip.Addr]*route
	// bySuffix holds the wildcard routes under ".example.com".
	bySuffix map[string]*route
	// firstUser names a route of each backend, for the log.
	firstUser map[*backend.Backend]string
	// soleAddr is the IP route without ExactAddress, if there is exactly one.
	soleAddr, fallback *route
}

// route is a [Route] joined to the state that outlives its table.
type route struct {
	Route
	backends []*backend.Backend
	// pace is nil unless the route has a handler.
	pace resource.Pace
}

func compile(config Config, pool *backend.Pool) *table {
	var addresses []string
	for i := range config.Routes {
		addresses = append(addresses, config.Routes[i].Backends...)
	}
	backends := pool.Update(addresses, config.Timeouts.Dial)

	t := &table{
		timeouts: config.Timeouts,
		limits:   config.Limits,
		pending:  config.RoutesPending,
		noTunnel: config.NoTunnel,
		byHost:   make(map[string]*route, len(config.Routes)),
		byAddr:   map[netip.Addr]*route{},
		bySuffix: map[string]*route{},

		firstUser: make(map[*backend.Backend]string, len(backends)),
	}
	for _, spec := range config.Routes {
		r := &route{Route: spec}
		if spec.Handler != nil {
			r.pace = resource.NewPace()
		}
		for _, address := range spec.Backends {
			if !slices.Contains(r.backends, backends[address]) {
				r.backends = append(r.backends, backends[address])
			}
		}
		t.add(r)
	}
	inexact := slices.DeleteFunc(slices.Collect(maps.Values(t.byAddr)), func(r *route) bool { return r.ExactAddress })
	if len(inexact) == 1 {
		t.soleAddr = inexact[0]
	}
	return t
}

func (t *table) add(r *route) {
	t.byHost[r.Host] = r
	for _, b := range r.backends {
		if t.firstUser[b] == "" {
			t.firstUser[b] = r.Host
		}
	}
	switch {
	case r.Host == anyHost:
		t.fallback = r
	case strings.HasPrefix(r.Host, wildcardPrefix):
		t.bySuffix[r.Host[1:]] = r
	case strings.Contains(r.Host, ":") || strings.Trim(r.Host, "0123456789.") == "":
		t.byAddr[netip.MustParseAddr(r.Host)] = r
	}
}

// match returns the route for a peer that sent name, or else dialled an
// address. It returns nil if there is none.
func (t *table) match(name []byte, dialed netip.Addr) *route {
	if len(name) > 0 {
		return cmp.Or(t.matchName(name), t.fallback)
	}
	return cmp.Or(t.byAddr[dialed], t.soleAddr, t.fallback)
}

// Matcher returns a function that gives the host of the route which would take a peer that
// dials a name or an address, or "" if none would. The routes' hosts must come from [ParseHost].
func Matcher(routes []Route) func(dialed string) string {
	t := compile(Config{Routes: routes}, backend.NewPool(backend.Options{}))
	return func(dialed string) string {
		address, isAddress := parseIP(dialed)
		if isAddress {
			dialed = "" // Such a peer sends no name.
		}
		return cmp.Or(t.match([]byte(dialed), address), &route{}).Host
	}
}

func (t *table) matchName(name []byte) *route {
	name = bytes.TrimSuffix(name, []byte("."))
	if len(name) > maxNameLength {
		return nil
	}
	var room [maxNameLength]byte
	folded := room[:len(name)]
	for i, b := range name {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		folded[i] = b
	}
	if r := t.byHost[string(folded)]; r != nil {
		return r
	}
	for i := 1; i < len(folded) && len(t.bySuffix) > 0; i++ {
		if folded[i] != '.' {
			continue
		}
		if r := t.bySuffix[string(folded[i:])]; r != nil {
			return r
		}
	}
	return nil
}

func (r *route) allows(addr netip.Addr) bool {
	return len(r.AllowFrom) == 0 || within(r.AllowFrom, addr)
}
