package testkit

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// HopOptions describes a stand-in for a Receptor hop.
type HopOptions struct {
	// Address defaults to a free loopback port. Take one from [FreeAddr] for
	// a hop that stops and comes back.
	Address string
	// Cert turns mutual TLS on, and names the node, which is otherwise "hop".
	// TLS, if set, is used in its place.
	Cert *pki.Leaf
	TLS  *tls.Config
	// Framed makes it a tcp-listener and not a ws-listener.
	Framed bool
	// Manual hands each link to [Hop.Accept] once the greeting is sent.
	// Otherwise the hop echoes all that follows the peer's introduction.
	Manual bool
	// RejectDuplicates turns away a node that is connected, as Receptor does.
	RejectDuplicates bool
}

// Hop is a running stand-in. Like Receptor, it answers 403 when Origin differs
// from Host, speaks first, and believes the peer's first route update.
type Hop struct {
	// Addr is the address that it listens on.
	Addr string

	t       testing.TB
	options HopOptions
	ctx     context.Context
	cancel  context.CancelFunc
	manual  chan *Link
	workers sync.WaitGroup

	mu    sync.Mutex
	links int
	nodes []string
}

// StartHop starts a stand-in hop.
func StartHop(t testing.TB, options HopOptions) *Hop {
	t.Helper()
	listener, err := net.Listen("tcp", cmp.Or(options.Address, "127.0.0.1:0"))
	must.Succeed(t, err)
	if options.TLS == nil && options.Cert != nil {
		options.TLS = options.Cert.ServerConfig()
	}
	if options.TLS != nil {
		listener = tls.NewListener(listener, options.TLS)
	}
	h := &Hop{Addr: listener.Addr().String(), t: t, options: options, manual: make(chan *Link)}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	serve := h.serveWebSocket
	if options.Framed {
		serve = h.serveFramed
	}
	h.workers.Go(func() { serve(listener) })
	t.Cleanup(h.Stop)
	return h
}

// Stop closes the listener and every link.
func (h *Hop) Stop() {
	h.cancel()
	h.workers.Wait()
}

// Accept returns the next link of a Manual hop.
func (h *Hop) Accept() *Link {
	h.t.Helper()
	select {
	case link := <-h.manual:
		return link
	case <-time.After(Patience):
		h.t.Fatal("no link reached the hop")
		return nil
	}
}

// Links counts the links that the hop has ever greeted.
func (h *Hop) Links() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.links
}

// Nodes returns the IDs of the nodes now connected to an echoing hop.
func (h *Hop) Nodes() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.nodes)
}

func (h *Hop) serveWebSocket(listener net.Listener) {
	server := &http.Server{
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if ws, err := new(websocket.Upgrader).Upgrade(w, r, nil); err == nil {
				h.serveLink(&Link{WS: ws, Conn: ws.NetConn(), Request: r})
			}
		}),
	}
	context.AfterFunc(h.ctx, func() { server.Close() })
	_ = server.Serve(listener) // It ends with the listener.
}

func (h *Hop) serveFramed(listener net.Listener) {
	context.AfterFunc(h.ctx, func() { listener.Close() })
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		h.workers.Go(func() { h.serveLink(&Link{Conn: conn}) })
	}
}

func (h *Hop) serveLink(link *Link) {
	defer link.Close()
	defer context.AfterFunc(h.ctx, func() { link.Close() })()
	h.mu.Lock()
	h.links++
	h.mu.Unlock()
	if link.Send(RouteUpdate(nodeID("", h.options.Cert, "hop"))) != nil {
		return
	}
	if !h.options.Manual {
		h.echo(link)
		return
	}
	select {
	case h.manual <- link:
		<-h.ctx.Done()
	case <-h.ctx.Done():
	}
}

func (h *Hop) echo(link *Link) {
	node, introduced := "", false
	for !introduced {
		message, err := link.receive()
		if err != nil {
			return
		}
		node, introduced = ClaimedNode(message)
	}
	if !h.join(node) {
		_ = link.Send([]byte{rejectType, '[', ']'}) // The link closes either way.
		return
	}
	defer h.leave(node)
	for {
		message, err := link.receive()
		if err != nil || link.Send(message) != nil {
			return
		}
	}
}

func (h *Hop) join(node string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.options.RejectDuplicates && slices.Contains(h.nodes, node) {
		return false
	}
	h.nodes = append(h.nodes, node)
	return true
}

func (h *Hop) leave(node string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.Index(h.nodes, node)
	h.nodes = slices.Delete(h.nodes, i, i+1)
}
