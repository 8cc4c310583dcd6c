package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/awx"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/metrics"
)

// lastRepliesTimeout is how long an exit waits for answers in flight.
const lastRepliesTimeout = 5 * time.Second

// adminServers is the metrics listener and the control socket. Either may be absent.
type adminServers struct {
	exporter                     *metrics.Exporter
	webListener, controlListener net.Listener
	web                          *admin.WebServer
	control                      *admin.ControlServer
	observed                     *observed
	// page is nil unless it was asked for.
	page *admin.Page
}

func (g *gateway) exportMetrics() error {
	registry := nodes.NewRegistry()
	if g.site == nil { // Only a gateway follows nodes.
		g.proxy.Record().Observe(registry.Observe)
	}
	g.admin.observed = &observed{
		Server: g.proxy, site: g.site, stop: g.signals.stop, predecessor: g.inherited.Predecessor,
		nodes: registry, awx: awx.NewWatcher(g.log, registry.FollowAWX), cluster: &g.cluster,
	}
	if g.flags.StatusPage {
		g.admin.page = admin.NewPage(g.admin.observed, g.options.Version)
	}
	options := metrics.Options{
		Version: g.options.Version,
		Healthy: g.checkLoops,
		Ready: func() bool {
			servesOn := g.restarting.Load() || g.flags.KeepAccepting && g.proxy.Accepting()
			return g.ready.Load() && (g.signals.stop.Err() == nil || servesOn)
		},
		Obstacles:           g.cluster.forbidden,
		CertificateExpiries: g.certs.Expiries,
	}
	if g.site != nil { // It has metrics of its own, so that no alert for a gateway fires on it.
		g.admin.exporter = metrics.NewExporter(options)
		return g.admin.exporter.Register(g.site.Collector())
	}
	options.Stats = g.admin.observed.Stats
	g.admin.exporter = metrics.NewExporter(options)
	hasTunnel := func() bool { return g.tunnels.gateway.Load() != nil }
	collector := admin.NewCollector(g.proxy.Record(), g.admin.observed, hasTunnel, g.options.Log.Dropped)
	return errors.Join(g.admin.exporter.Register(collector), g.admin.exporter.Register(&g.tunnels))
}

func (g *gateway) bindAdmin() error {
	if address := g.flags.MetricsListen; address != "" {
		listener, err := g.sockets.Listener(handover.RoleMetrics, address)
		if listener == nil && err == nil {
			listener, err = net.Listen("tcp", address)
		}
		if err != nil {
			return withBindAdvice(fmt.Errorf("--metrics-listen: %w", err), "--metrics-listen :9090", g.executable)
		}
		g.admin.webListener = listener
		g.sockets.Add(handover.RoleMetrics, address, listener.(syscall.Conn))
	}

	listener, err := g.inheritedControl()
	if listener == nil && err == nil {
		listener, err = admin.ListenControl(g.flags.ControlSocket, g.site != nil)
	}
	switch {
	case err == nil:
		g.admin.controlListener = listener
		g.sockets.Add(handover.RoleControl, g.flags.ControlSocket, listener.(syscall.Conn))
	case g.flags.ControlSocket == "":
		g.log.Warn("there is no control socket, so status, disconnect, reload and upgrade cannot reach this process; "+
			"signals still work", "error", err)
	default:
		return err
	}
	return nil
}

// inheritedControl passes over a socket whose file is gone, as when /tmp has
// been cleaned, so that mending it takes an upgrade and not a restart.
func (g *gateway) inheritedControl() (net.Listener, error) {
	listener, err := g.sockets.Listener(handover.RoleControl, g.flags.ControlSocket)
	if listener == nil {
		return nil, err
	}
	if _, err := os.Lstat(listener.Addr().String()); errors.Is(err, fs.ErrNotExist) {
		return nil, listener.Close()
	}
	return listener, nil
}

func (g *gateway) serveAdmin() {
	if g.admin.webListener != nil {
		g.admin.web = admin.ServeWeb(g.admin.webListener, admin.WebOptions{
			Metrics:      g.admin.exporter,
			Page:         g.admin.page,
			MaySendProxy: g.admin.observed.maySendProxy,
			Logger:       g.log,
		})
	}
	if g.admin.controlListener != nil {
		successor := admin.Client{Socket: g.admin.controlListener.Addr().String()}
		reload := func() (string, error) { return g.reload("command") }
		g.admin.control = admin.ServeControl(g.admin.controlListener, admin.ControlOptions{
			Gateway: g.admin.observed,
			Version: g.options.Version,
			Reload:  func() (string, error) { return g.submit(reload, successor.Reload) },
			Upgrade: func() (string, error) { return g.submit(g.upgrade, successor.Upgrade) },
		})
	}
}

// submit runs a client's request in its turn. One that was waiting behind an
// upgrade is forwarded to the new process.
func (g *gateway) submit(do func() (string, error), forward func(context.Context) (string, error)) (message string, err error) {
	done := make(chan struct{})
	request := func() {
		defer close(done)
		message, err = do()
	}
	select {
	case g.requests <- request:
		<-done
		return message, err
	case <-g.serving.Done():
	}
	if g.replaced.Load() {
		return forward(g.signals.abort)
	}
	return "", errStopping
}

// stopAccepting leaves both sockets to the new process.
func (a *adminServers) stopAccepting(ctx context.Context) {
	if a.controlListener != nil {
		a.controlListener.Close()
	}
	if a.web != nil {
		_ = a.web.Shutdown(ctx) // It bounds its own wait.
		a.web = nil
	}
}

func (a *adminServers) close(ctx context.Context, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if a.control != nil {
		_ = a.control.Shutdown(ctx) // A client that is cut off says so itself.
	}
	a.stopAccepting(ctx)
	if a.webListener != nil {
		a.webListener.Close()
	}
}
