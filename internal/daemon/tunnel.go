package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/handover"
	tunnel "github.com/meshgate/meshgate/internal/tunnel/gateway"
)

// tunnels is the gateway end of the tunnel, which a reload can turn on,
// turn off or move. Its zero value is off.
type tunnels struct {
	gateway atomic.Pointer[tunnel.Gateway] // scrapes read it
	socket  *net.UDPConn
	// address is the socket's, as it was configured.
	address string
	started bool
}

// change is a step that has been prepared and can no longer fail.
type change struct{ commit, abandon func() }

func (g *gateway) prepareTunnel(settings *config.Settings) (change, error) {
	t, next, nothing := &g.tunnels, settings.Tunnel, func() {}
	if g.settings != nil && g.ending() {
		return change{commit: nothing, abandon: nothing}, nil
	}
	if next == nil {
		return change{commit: t.withdraw, abandon: nothing}, nil
	}
	gateway := t.gateway.Load()
	unmoved := t.socket != nil && next.Address == t.address
	if gateway == nil {
		gateway = tunnel.New(tunnel.Options{
			Store: g.certs, Proxy: g.proxy.Tunnels(),
			Record: g.proxy.Record(), Memory: g.proxy.Memory(), Log: g.log,
		})
	}
	commit, err := gateway.Prepare(settings)
	if err != nil {
		return change{}, ConfigError{err}
	}
	if unmoved {
		return change{commit: commit, abandon: nothing}, nil
	}
	socket, err := g.bindTunnel(next.Address)
	if err != nil {
		return change{}, withBindAdvice(fmt.Errorf("tunnel: %w", err), `address: ":8443" under tunnel`, g.executable)
	}
	return change{
		commit: func() {
			commit()
			t.gateway.Store(gateway)
			t.socket, t.address, t.started = socket, next.Address, false
			gateway.Proxy.SetGateway(gateway)
			g.sockets.Add(handover.RoleTunnel, next.Address, socket)
		},
		abandon: func() { socket.Close() },
	}, nil
}

func (g *gateway) bindTunnel(address string) (*net.UDPConn, error) {
	if socket, err := g.sockets.UDP(address); socket != nil || err != nil {
		return socket, err
	}
	resolved, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, err
	}
	socket, err := net.ListenUDP("udp", resolved)
	if errors.Is(err, syscall.EADDRINUSE) && g.tunnelOwnsPort(resolved.Port) {
		// Closing it first would cut its sites off for a reload that may yet fail.
		return handover.ListenUDPOver(g.tunnels.socket, address)
	}
	return socket, err
}

// tunnelOwnsPort is false for a socket of systemd's, which would stay bound.
func (g *gateway) tunnelOwnsPort(port int) bool {
	running := g.tunnels.socket
	return running != nil && running.LocalAddr().(*net.UDPAddr).Port == port &&
		len(g.sockets.Matching("udp", g.tunnels.address)) == 0
}

// start is apart from commit because, in an upgrade, two processes must never
// read the socket at once.
func (t *tunnels) start() error {
	gateway := t.gateway.Load()
	if t.socket == nil || t.started {
		return nil
	}
	if err := gateway.Listen(t.socket); err != nil {
		t.socket = nil // The next reload tries again.
		return err
	}
	t.started = true
	return nil
}

// drain gives links the rest of a drain for the bytes that the proxy has finished with.
func (t *tunnels) drain(ctx context.Context, began time.Time) {
	if gateway := t.gateway.Load(); gateway != nil {
		gateway.Drain(ctx, began)
	}
}

// withdraw leaves the tunnel to the links that it has, which the proxy drains.
func (t *tunnels) withdraw() {
	if gateway := t.gateway.Load(); gateway != nil {
		gateway.Withdraw()
		t.closeIfDrained()
	}
}

// drained gets a signal when it is worth calling closeIfDrained.
func (t *tunnels) drained() <-chan struct{} {
	if gateway := t.gateway.Load(); gateway != nil {
		return gateway.Drained
	}
	return nil
}

func (t *tunnels) closeIfDrained() {
	if t.gateway.Load().IsDrained() {
		t.close()
	}
}

// guardTunnelled makes an upgrade fail if it brings links that this process has no tunnel for.
func (g *gateway) guardTunnelled(state handover.State) handover.State {
	if g.inherited.Predecessor == nil || g.tunnels.gateway.Load() != nil {
		return state
	}
	state.Parts = append(state.Parts, handover.Part{Name: "tunnel", Load: func(_ []byte, links []*os.File) (func(bool), error) {
		if len(links) > 0 {
			return nil, errors.New("there is no tunnel block, so its links would be cut; reload, and upgrade once they have drained")
		}
		return nil, nil
	}})
	return state
}

func (t *tunnels) close() {
	gateway := t.gateway.Swap(nil)
	if gateway != nil {
		_ = gateway.Close() // The sites that were not told find out by themselves.
		// Only now, since until then a carrier would be routed to the hop.
		gateway.Proxy.SetGateway(nil)
	}
	if t.socket != nil && !t.started {
		t.socket.Close()
	}
	t.socket, t.started = nil, false
}

// Describe names no metric, which tells the registry that they come and go.
func (*tunnels) Describe(chan<- *prometheus.Desc) {}

func (t *tunnels) Collect(metrics chan<- prometheus.Metric) {
	if gateway := t.gateway.Load(); gateway != nil {
		gateway.Collector().Collect(metrics)
	}
}
