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

func (p *process) exportMetrics() error {
	registry := nodes.NewRegistry()
	if p.site == nil { // Only a gateway follows nodes.
		p.proxy.Record().Observe(registry.Observe)
	}
	p.admin.observed = &observed{Server: p.proxy, process: p, nodes: registry, awx: awx.NewWatcher(p.log, registry.FollowAWX)}
	if p.flags.StatusPage {
		p.admin.page = admin.NewPage(p.admin.observed, p.options.Version)
	}
	options := metrics.Options{
		Version: p.options.Version,
		Healthy: p.checkLoops,
		Ready: func() bool {
			servesOn := p.restarting.Load() || p.flags.KeepAccepting && p.proxy.Accepting()
			return p.ready.Load() && (p.signals.stop.Err() == nil || servesOn)
		},
		Obstacles:           p.cluster.forbidden,
		CertificateExpiries: p.certs.Expiries,
	}
	if p.site != nil { // It has metrics of its own, so that no alert for a gateway fires on it.
		p.admin.exporter = metrics.NewExporter(options)
		return p.admin.exporter.Register(p.site.Collector())
	}
	options.Stats = p.admin.observed.Stats
	p.admin.exporter = metrics.NewExporter(options)
	hasTunnel := func() bool { return p.tunnels.end.Load() != nil }
	collector := admin.NewCollector(p.proxy.Record(), p.admin.observed, hasTunnel, p.options.Log.Dropped)
	return errors.Join(p.admin.exporter.Register(collector), p.admin.exporter.Register(&p.tunnels))
}

func (p *process) bindAdmin() error {
	if address := p.flags.MetricsListen; address != "" {
		listener, err := p.sockets.Listener(handover.RoleMetrics, address)
		if listener == nil && err == nil {
			listener, err = net.Listen("tcp", address)
		}
		if err != nil {
			return withBindAdvice(fmt.Errorf("--metrics-listen: %w", err), "--metrics-listen :9090", p.executable)
		}
		p.admin.webListener = listener
		p.sockets.Add(handover.RoleMetrics, address, listener.(syscall.Conn))
	}

	listener, err := p.inheritedControl()
	if listener == nil && err == nil {
		listener, err = admin.ListenControl(p.flags.ControlSocket, p.site != nil)
	}
	switch {
	case err == nil:
		p.admin.controlListener = listener
		p.sockets.Add(handover.RoleControl, p.flags.ControlSocket, listener.(syscall.Conn))
	case p.flags.ControlSocket == "":
		p.log.Warn("there is no control socket, so status, disconnect, reload and upgrade cannot reach this process; "+
			"signals still work", "error", err)
	default:
		return err
	}
	return nil
}

// inheritedControl passes over a socket whose file is gone, as when /tmp has
// been cleaned, so that mending it takes an upgrade and not a restart.
func (p *process) inheritedControl() (net.Listener, error) {
	listener, err := p.sockets.Listener(handover.RoleControl, p.flags.ControlSocket)
	if listener == nil {
		return nil, err
	}
	if _, err := os.Lstat(listener.Addr().String()); errors.Is(err, fs.ErrNotExist) {
		return nil, listener.Close()
	}
	return listener, nil
}

func (p *process) serveAdmin() {
	if p.admin.webListener != nil {
		p.admin.web = admin.ServeWeb(p.admin.webListener, p.admin.exporter, p.admin.page, p.admin.observed.maySendProxy, p.log)
	}
	if p.admin.controlListener != nil {
		successor := admin.Client{Socket: p.admin.controlListener.Addr().String()}
		reload := func() (string, error) { return p.reload("command") }
		p.admin.control = &admin.ControlServer{
			Gateway: p.admin.observed,
			Version: p.options.Version,
			Reload:  func() (string, error) { return p.submit(reload, successor.Reload) },
			Upgrade: func() (string, error) { return p.submit(p.upgrade, successor.Upgrade) },
		}
		p.admin.control.Start(p.admin.controlListener)
	}
}

// submit runs a client's request on the goroutine of run. One that was waiting behind an
// upgrade is forwarded to the new process.
func (p *process) submit(do func() (string, error), forward func(context.Context) (string, error)) (message string, err error) {
	done := make(chan struct{})
	request := func() {
		defer close(done)
		message, err = do()
	}
	select {
	case p.requests <- request:
		<-done
		return message, err
	case <-p.serving.Done():
	}
	if p.replaced.Load() {
		return forward(p.signals.abort)
	}
	return "", errStopping
}

// stopAccepting leaves both sockets to the new process.
func (a *adminServers) stopAccepting(ctx context.Context) {
	if a.controlListener != nil {
		a.controlListener.Close()
	}
	if a.web != nil {
		a.web.Shutdown(ctx) // It bounds its own wait.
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
