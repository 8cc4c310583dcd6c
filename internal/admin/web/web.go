// Package web is the read-only HTTP server of the metrics port.
package web

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/admin/page"
	"github.com/meshgate/meshgate/internal/admin/status"
)

const (
	maxClients     = 64
	maxHeaderBytes = 32 << 10
	requestTimeout = 5 * time.Second
	replyTimeout   = 30 * time.Second
	// idleTimeout outlasts the usual scrape intervals.
	idleTimeout = 2 * time.Minute
	// shutdownGrace is how long Shutdown lets requests finish. A client that has
	// connected and says nothing must not hold up an exit.
	shutdownGrace = 2 * time.Second
)

// Options says what the read-only HTTP server offers.
type Options struct {
	// Metrics answers every path but the status page's.
	Metrics http.Handler
	// StatusPage shows Gateway and Version at /.
	StatusPage bool
	Gateway    status.Source
	Version    string
	// Logger may be nil.
	Logger *slog.Logger
}

// Server is the read-only HTTP server.
type Server struct {
	server   *http.Server
	listener net.Listener
	clients  clientSet
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Serve starts to answer on listener, which it owns from here on.
func Serve(listener net.Listener, options Options) *Server {
	ctx, stop := context.WithCancel(context.Background())
	web := &Server{listener: listener, stop: stop}
	mux := http.NewServeMux()
	mux.Handle("GET /", options.Metrics)
	if options.StatusPage {
		statusPage := page.New(options.Gateway, options.Version)
		mux.Handle("GET /{$}", statusPage)
		web.running.Go(func() { statusPage.Sample(ctx) })
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	web.server = &http.Server{
		Handler:        mux,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   replyTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      web.clients.track,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	web.running.Go(func() {
		if err := web.server.Serve(listener); ctx.Err() == nil {
			logger.Error("the metrics listener failed", "error", err)
		}
	})
	return web
}

// Shutdown stops accepting and gives the requests already accepted a moment to
// finish. [http.Server.Shutdown] would drop those that it has yet to read,
// which would fail a health probe that arrives during an upgrade.
func (w *Server) Shutdown(ctx context.Context) error {
	w.stop()
	_ = w.listener.Close()
	w.running.Wait()
	w.server.SetKeepAlivesEnabled(false)

	ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = w.server.Close() })()
	w.clients.open.Wait()
	return nil
}

// clientSet bounds the descriptors that HTTP takes from peers. At the limit it
// drops an old client instead of refusing the new one, so that idle
// connections cannot lock out a liveness probe and get the gateway killed.
type clientSet struct {
	open sync.WaitGroup

	mu      sync.Mutex
	clients []client // the longest in its present state first
}

type client struct {
	conn net.Conn
	busy bool
}

func (c *clientSet) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := slices.IndexFunc(c.clients, func(other client) bool { return other.conn == conn })
	if known >= 0 {
		c.clients = slices.Delete(c.clients, known, known+1)
	}
	switch state {
	case http.StateNew:
		c.open.Add(1)
		if len(c.clients) == maxClients {
			c.dropOne()
		}
		c.clients = append(c.clients, client{conn: conn})
	case http.StateActive, http.StateIdle:
		if known >= 0 {
			c.clients = append(c.clients, client{conn: conn, busy: state == http.StateActive})
		}
	case http.StateClosed, http.StateHijacked:
		c.open.Done()
	}
}

func (c *clientSet) dropOne() {
	oldest := max(0, slices.IndexFunc(c.clients, func(other client) bool { return !other.busy }))
	_ = c.clients[oldest].conn.Close()
	c.clients = slices.Delete(c.clients, oldest, oldest+1)
}
