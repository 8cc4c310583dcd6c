package proxy

import (
	"time"

	"github.com/meshgate/meshgate/internal/budget"
	"github.com/meshgate/meshgate/internal/fdstream"
	"github.com/meshgate/meshgate/internal/hidden"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/tunnelapi"
)

// This module's other packages reach these with [hidden.Of].
type (
	serverHolder = hidden.Holder[hiddenServer]
	connHolder   = hidden.Holder[hiddenConn]
)

// hiddenServer is the part of a [Server] that is not public.
type hiddenServer struct {
	server  *Server
	Record  *record.Record
	Memory  *budget.Budget
	Tunnels tunnelapi.Proxy
	Mover   fdstream.Mover
}

// Accepting reports whether the server takes new connections. It stops in a
// shutdown or a hand-off.
func (h hiddenServer) Accepting() bool { return !h.server.refusing.Load() }

// KeepAccepting makes a server without a successor accept during the drain too,
// for when the next one cannot start until this one has gone.
func (h hiddenServer) KeepAccepting() { h.server.keepAccepting.Store(true) }

// WithRoutesPending returns config with a note of whether more routes are expected.
// Meanwhile a peer that matches none, or only a passthrough "*", is held for up to BackendWait.
func (hiddenServer) WithRoutesPending(config Config, pending bool) Config {
	config.routesPending = pending
	return config
}

// hiddenConn is a [Conn] with the methods that are not public, which make it a [pump.Stream].
type hiddenConn struct{ *Conn }

func (h hiddenConn) Queues() pump.Queues { return h.socket.Queues() }
func (h hiddenConn) Err() error          { return h.socket.Err() }

// Memory returns the server's budget.
func (h hiddenConn) Memory() *budget.Budget { return h.owner.server.memory }

// CountDropped adds to the bytes that the log gives as dropped when the connection ends.
func (h hiddenConn) CountDropped(n int) { h.owner.noteDropped(uint64(max(n, 0))) }

// SetCertificateExpiry says when the peer's certificate expires, or did. Give it
// only for one that a trusted CA has signed.
func (h hiddenConn) SetCertificateExpiry(expiry time.Time) {
	h.owner.mu.Lock()
	defer h.owner.mu.Unlock()
	h.owner.extra.certificateExpires = expiry
}

// backendConn is the [pump.Stream] that [Conn.DialBackend] returns.
type backendConn struct{ meteredConn }

func (b *backendConn) Queues() pump.Queues { return b.socket.Queues() }
func (b *backendConn) Err() error          { return b.socket.Err() }
