package admin

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/proxy"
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

// WebServer is the read-only HTTP server.
type WebServer struct {
	server   *http.Server
	listener net.Listener
	clients  clientSet
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// ServeWeb starts to answer on listener, which it owns from here on. It serves page at /, unless that is nil, and
// metrics at every other path. maySendProxy says whether a source may start with a PROXY header.
func ServeWeb(listener net.Listener, metrics http.Handler, page *Page, maySendProxy func(netip.Addr) bool, log *slog.Logger) *WebServer {
	ctx, stop := context.WithCancel(context.Background())
	web := &WebServer{listener: listener, stop: stop, clients: clientSet{limit: clientLimit(proxy.Descriptors())}}
	mux := http.NewServeMux()
	mux.Handle("GET /", metrics)
	if page != nil {
		mux.Handle("GET /{$}", page)
		web.running.Go(func() { page.Sample(ctx) })
	}
	web.server = &http.Server{
		Handler:        mux,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   replyTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      web.clients.track,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	web.running.Go(func() {
		if err := web.server.Serve(proxyHeaderListener{listener, maySendProxy}); ctx.Err() == nil {
			log.Error("the metrics listener failed", "error", err)
		}
	})
	return web
}

// Shutdown stops accepting and gives the requests already accepted a moment to
// finish. [http.Server.Shutdown] would drop those that it has yet to read,
// which would fail a health probe that arrives during an upgrade.
func (w *WebServer) Shutdown(ctx context.Context) {
	w.stop()
	_ = w.listener.Close()
	w.running.Wait()
	w.server.SetKeepAlivesEnabled(false)

	ctx, cancel := context.WithTimeout(ctx, shutdownGrace)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = w.server.Close() })()
	w.clients.open.Wait()
}
