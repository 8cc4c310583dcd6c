// Package wsrelay terminates a Receptor node's WebSocket, checks which node it
// is, and forwards its messages to a hop over wss, ws, tls or tcp.
//
// A connection is opened in stages (open.go, upgrade.go, backend.go), then runs
// as a session of two pumps (session.go, pump.go). The roster knows every live
// session, to apply node rules and to replace stale links.
package wsrelay

import (
	"fmt"
	"maps"
	"slices"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// Relay holds what relay routes share, and what outlives a reload.
type Relay struct {
	store  *certs.Store
	roster *roster
}

// New returns a relay with no routes.
func New(store *certs.Store) *Relay {
	return &Relay{store: store, roster: newRoster()}
}

// Prepare returns a handler for each route, by canonical host. Call commit once
// the server has them: it closes the connections that their rules do not allow.
func (r *Relay) Prepare(routes map[string]config.Relay) (handlers map[string]proxy.Handler, commit func(), err error) {
	handlers = make(map[string]proxy.Handler, len(routes))
	for _, host := range slices.Sorted(maps.Keys(routes)) {
		route, err := newRoute(host, routes[host], r.store, r.roster)
		if err != nil {
			return nil, nil, fmt.Errorf("relay route %s: %w", host, err)
		}
		handlers[host] = route
	}
	return handlers, r.roster.enforce, nil
}
