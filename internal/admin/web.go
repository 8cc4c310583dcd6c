package admin

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	maxWebClients  = 64
	maxHeaderBytes = 32 << 10
	// webIdleTimeout outlasts the usual scrape intervals.
	webIdleTimeout = 2 * time.Minute
	// webGrace is how long Shutdown lets requests finish. A client that has
	// connected and says nothing must not hold up an exit.
	webGrace = 2 * time.Second
)

// WebOptions says what the read-only HTTP server offers.
type WebOptions struct {
	// Metrics answers every path but the status page's.
	Metrics http.Handler
	// StatusPage shows Gateway and Version at /.
	StatusPage bool
	Gateway    Observed
	Version    string
	// Logger may be nil.
	Logger *slog.Logger
}

// Web is the read-only HTTP server.
type Web struct {
	server   *http.Server
	listener net.Listener
	clients  webClients
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// ServeWeb starts to answer on listener, which it owns from here on.
func ServeWeb(listener net.Listener, options WebOptions) *Web {
	ctx, stop := context.WithCancel(context.Background())
	web := &Web{listener: listener, stop: stop}
	mux := http.NewServeMux()
	mux.Handle("GET /", options.Metrics)
	if options.StatusPage {
		page := newStatusPage(options.Gateway, options.Version)
		mux.Handle("GET /{$}", page)
		web.running.Go(func() { page.traffic.watch(ctx, options.Gateway) })
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	web.server = &http.Server{
		Handler:        mux,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   replyTimeout,
		IdleTimeout:    webIdleTimeout,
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
func (w *Web) Shutdown(ctx context.Context) error {
	w.stop()
	_ = w.listener.Close()
	w.running.Wait()
	w.server.SetKeepAlivesEnabled(false)

	ctx, cancel := context.WithTimeout(ctx, webGrace)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = w.server.Close() })()
	w.clients.open.Wait()
	return nil
}

// webClients bounds the descriptors that HTTP takes from peers. At the limit it
// drops an old client instead of refusing the new one, so that idle
// connections cannot lock out a liveness probe and get the gateway killed.
type webClients struct {
	open sync.WaitGroup

	mu      sync.Mutex
	clients []webClient // the longest in its present state first
}

type webClient struct {
	conn net.Conn
	busy bool
}

func (c *webClients) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := slices.IndexFunc(c.clients, func(client webClient) bool { return client.conn == conn })
	if known >= 0 {
		c.clients = slices.Delete(c.clients, known, known+1)
	}
	switch state {
	case http.StateNew:
		c.open.Add(1)
		if len(c.clients) == maxWebClients {
			c.dropOne()
		}
		c.clients = append(c.clients, webClient{conn: conn})
	case http.StateActive, http.StateIdle:
		if known >= 0 {
			c.clients = append(c.clients, webClient{conn: conn, busy: state == http.StateActive})
		}
	case http.StateClosed, http.StateHijacked:
		c.open.Done()
	}
}

func (c *webClients) dropOne() {
	oldest := max(0, slices.IndexFunc(c.clients, func(client webClient) bool { return !client.busy }))
	_ = c.clients[oldest].conn.Close()
	c.clients = slices.Delete(c.clients, oldest, oldest+1)
}
