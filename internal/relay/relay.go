// Package relay terminates a Receptor node's WebSocket, checks which node it
// is, and forwards its messages to a hop over wss, ws, tls or tcp.
//
// # Flow
//
// The proxy hands a routed connection to route.ServeConn, and from there:
//
//  1. open.go runs the peer's TLS, when the handshake queue lets it, and reads
//     its opening handshake (handshake.go). backend.go dials a hop, and only then is the peer answered.
//  2. session.go starts a flow (flow.go) for each direction. A flow reads a batch
//     from one side (side.go), decodes and filters its messages, and writes them to the other.
//  3. The peer's first route update is its claim to a node ID (identity.go). The
//     node rules are applied (registry.go), and claim.go deals with an older session of that node.
//  4. The first close, fault or order from the server is the session's ending
//     (ending.go). Each flow passes it on, and closing.go closes each socket once
//     its reader has everything, or resets it if bytes are lost.
//
// # Ownership
//
// A session has two goroutines, one for each flow, and a third while it closes.
// A flow owns the reading half of its source: the decoder, the buffers and the
// budget lease. Any goroutine may write to a side, end a session, or sample a
// side's progress. A panic in any of them ends that session alone.
//
// # Locks
//
// The order is Relay.mu, then session.endMu, and neither is held across a
// read or a write. Apart from those, side.mu is held for a whole write, and under
// it wire.mu and then wire.failureMu. So ending a session never waits for a slow reader.
package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// gcPercent is lower than Go's default, with which a handshake's garbage leaves holes among what
// the links keep, and adds a fifth to their memory. Forwarding makes no garbage, so it costs little.
const gcPercent = 40

// Prepare returns a handler for each route, by canonical host. Call commit once
// the server has them: it closes the connections that their rules do not allow.
func (r *Relay) Prepare(routes map[string]config.Relay) (handlers map[string]proxy.Handler, commit func(), err error) {
	handlers = make(map[string]proxy.Handler, len(routes))
	for _, host := range slices.Sorted(maps.Keys(routes)) {
		route, err := newRoute(r, host, routes[host])
		if err != nil {
			return nil, nil, fmt.Errorf("relay route %s: %w", host, err)
		}
		handlers[host] = route
	}
	if len(routes) > 0 && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	return handlers, r.enforce, nil
}

// route is the handler of one relay route, as one configuration describes it.
type route struct {
	host    string
	relay   *Relay
	rules   nodeRules
	server  certs.Credentials
	backend backend
}

func newRoute(relay *Relay, host string, cfg config.Relay) (r *route, err error) {
	r = &route{host: host, relay: relay, rules: nodeRules{cfg.AllowNodes, cfg.DenyNodes, cfg.AllowUnauthenticated}}
	r.backend.webSocket = cfg.BackendProtocol == "wss" || cfg.BackendProtocol == "ws"
	r.backend.secure = cfg.BackendProtocol != "ws" && cfg.BackendProtocol != "tcp"
	r.backend.serverName = cfg.BackendServerName
	if r.server, err = relay.store.Credentials(cfg.Cert, cfg.Key, cfg.ClientCA); err != nil {
		return nil, err
	}
	if r.backend.client, err = relay.store.Credentials(cfg.BackendCert, cfg.BackendKey, cfg.BackendCA); err != nil {
		return nil, fmt.Errorf("backend: %w", err)
	}
	return r, nil
}

// ServeConn implements [proxy.Handler].
func (r *route) ServeConn(ctx context.Context, conn *proxy.Conn) (err error) {
	var first *resource.Handshake
	if !conn.Plaintext() {
		if first, err = resource.Handshakes().Accept(ctx, conn.Info().Peer.Addr()); err != nil {
			return cmp.Or(overloaded(err), peerRole.lost(err))
		}
		defer first.End()
	}
	s := &session{route: r, conn: conn, log: conn.Logger(), peer: newSide(conn, peerRole)}
	// Handshakes need a deep stack, which this long-lived goroutine would keep.
	var opening sync.WaitGroup
	opening.Go(func() {
		defer proxy.Contain(s.log, func(bug error) { err = bug })
		err = s.open(ctx, first)
	})
	opening.Wait()
	if err != nil {
		return err
	}
	return s.run(ctx)
}

// overloaded returns the reason to log if err is the handshake queue's refusal.
func overloaded(err error) *proxy.CloseError {
	if errors.Is(err, resource.ErrFull) || errors.Is(err, resource.ErrEvicted) {
		return &proxy.CloseError{Reason: proxy.ReasonOverLimit, Detail: err.Error()}
	}
	return nil
}
