package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
)

// tunnels is the gateway end of the tunnel, which a reload can turn on,
// turn off or move. Its zero value is off.
type tunnels struct {
	end    atomic.Pointer[gateway.Gateway] // scrapes read it
	socket *net.UDPConn
	// address is the socket's, as it was configured.
	address string
	started bool
}

// prepareTunnel returns a change that can no longer fail.
func (p *process) prepareTunnel(settings *config.Settings) (commit, abandon func(), err error) {
	t, next, nothing := &p.tunnels, settings.Tunnel, func() {}
	if p.settings != nil && p.ending() {
		return nothing, nothing, nil
	}
	if next == nil {
		return p.withdrawTunnel, nothing, nil
	}
	end := t.end.Load()
	if end == nil {
		end = gateway.New(gateway.Options{
			Store: p.certs, Proxy: p.proxy.Tunnels(),
			Record: p.proxy.Record(), Memory: p.proxy.Memory(), Log: p.log,
		})
	}
	configure, err := end.Prepare(settings)
	if err != nil {
		return nil, nil, ConfigError{err}
	}
	if t.socket != nil && next.Address == t.address {
		return configure, nothing, nil
	}
	socket, err := p.bindTunnel(next.Address)
	if err != nil {
		return nil, nil, withBindAdvice(fmt.Errorf("tunnel: %w", err), `address: ":8443" under tunnel`, p.executable)
	}
	commit = func() {
		configure()
		t.end.Store(end)
		t.socket, t.address, t.started = socket, next.Address, false
		p.proxy.SetTunnelEnd(end)
		p.sockets.Add(handover.RoleTunnel, next.Address, socket)
	}
	return commit, func() { socket.Close() }, nil
}

func (p *process) bindTunnel(address string) (*net.UDPConn, error) {
	if socket, err := p.sockets.UDP(address); socket != nil || err != nil {
		return socket, err
	}
	resolved, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP("udp", resolved)
	if errors.Is(err, syscall.EADDRINUSE) && p.tunnelOwnsPort(resolved.Port) {
		// Closing it first would cut its sites off for a reload that may yet fail.
		return handover.ListenUDPOver(p.tunnels.socket, address)
	}
	return socket, err
}

// tunnelOwnsPort is false for a socket of systemd's, which would stay bound.
func (p *process) tunnelOwnsPort(port int) bool {
	running := p.tunnels.socket
	return running != nil && running.LocalAddr().(*net.UDPAddr).Port == port &&
		len(p.sockets.Matching("udp", p.tunnels.address)) == 0
}

// start is apart from commit because, in an upgrade, two processes must never
// read the socket at once.
func (t *tunnels) start() error {
	if t.socket == nil || t.started {
		return nil
	}
	if err := t.end.Load().Listen(t.socket); err != nil {
		t.socket = nil // The next reload tries again.
		return err
	}
	t.started = true
	return nil
}

// withdrawTunnel leaves the tunnel to the links that it has, which the proxy drains.
func (p *process) withdrawTunnel() {
	if end := p.tunnels.end.Load(); end != nil {
		end.Withdraw()
		p.closeTunnelIfDrained()
	}
}

func (p *process) closeTunnelIfDrained() {
	if p.tunnels.end.Load().IsDrained() {
		p.closeTunnel()
	}
}

// drained gets a signal when it is worth calling closeTunnelIfDrained.
func (t *tunnels) drained() <-chan struct{} {
	if end := t.end.Load(); end != nil {
		return end.Drained
	}
	return nil
}

// refuseTunnelled makes an upgrade fail if it brings links that this process has no tunnel for.
func refuseTunnelled(_ []byte, links []*os.File) (func(bool), error) {
	if len(links) > 0 {
		return nil, errors.New("there is no tunnel block, so its links would be cut; reload, and upgrade once they have drained")
	}
	return nil, nil
}

func (p *process) closeTunnel() {
	t := &p.tunnels
	if end := t.end.Swap(nil); end != nil {
		_ = end.Close() // The sites that were not told find out by themselves.
		// Only now, since until then a carrier would be routed to the hop.
		p.proxy.SetTunnelEnd(nil)
	}
	if t.socket != nil && !t.started {
		t.socket.Close()
	}
	t.socket, t.started = nil, false
}

// Describe names no metric, which tells the registry that they come and go.
func (*tunnels) Describe(chan<- *prometheus.Desc) {}

func (t *tunnels) Collect(metrics chan<- prometheus.Metric) {
	if end := t.end.Load(); end != nil {
		end.Collector().Collect(metrics)
	}
}
