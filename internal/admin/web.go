package admin

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	maxHeaderBytes = 32 << 10
	requestTimeout = 5 * time.Second
	replyTimeout   = 30 * time.Second
	// idleTimeout outlasts the usual scrape intervals.
	idleTimeout = 2 * time.Minute
	// shutdownGrace is how long Shutdown lets requests finish. A client that has
	// connected and says nothing must not hold up an exit.
	shutdownGrace = 2 * time.Second
)

// WebOptions says what the read-only HTTP server offers.
type WebOptions struct {
	// Metrics answers every path but the status page's.
	Metrics http.Handler
	// Page is served at /, unless it is nil.
	Page *Page
	// MaySendProxy says whether a source may start with a PROXY header. It may be nil.
	MaySendProxy func(netip.Addr) bool
	// Logger may be nil.
	Logger *slog.Logger
}

// WebServer is the read-only HTTP server.
type WebServer struct {
	server   *http.Server
	listener net.Listener
	clients  clientSet
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// connKey finds a request's connection in its context.
type connKey struct{}

// ServeWeb starts to answer on listener, which it owns from here on.
func ServeWeb(listener net.Listener, options WebOptions) *WebServer {
	ctx, stop := context.WithCancel(context.Background())
	web := &WebServer{listener: listener, stop: stop, clients: clientSet{limit: clientLimit(descriptorLimit())}}
	// Half of the clients may wait in the queue, which leaves the others to probes.
	queue := newQueue(ctx, web.clients.limit/2, min(cmp.Or(resource.OwnLimits().CPU, 1), 1), resource.CPUTime)
	mux := http.NewServeMux()
	mux.Handle("GET /", options.Metrics)
	mux.Handle("GET /metrics", queue.wrap(options.Metrics))
	if options.Page != nil {
		mux.Handle("GET /{$}", queue.wrap(options.Page))
		web.running.Go(func() { options.Page.Sample(ctx) })
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	web.server = &http.Server{
		Handler:        mux,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   replyTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      web.clients.track,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
	web.running.Go(func() {
		if err := web.server.Serve(clientListener{listener, options.MaySendProxy}); ctx.Err() == nil {
			logger.Error("the metrics listener failed", "error", err)
		}
	})
	return web
}

// Shutdown stops accepting and gives the requests already accepted a moment to
// finish. [http.Server.Shutdown] would drop those that it has yet to read,
// which would fail a health probe that arrives during an upgrade.
func (w *WebServer) Shutdown(ctx context.Context) error {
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
