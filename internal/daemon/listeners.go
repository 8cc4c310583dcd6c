package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

const (
	defaultAddress        = ":443"
	firstUnprivilegedPort = 1024
)

// useActivatedSockets replaces each listener by the sockets of systemd that
// stand for it. The default listener stands for all that metrics do not take.
func (p *process) useActivatedSockets(settings *config.Settings) (warnings []string) {
	var used []string
	if address := p.flags.MetricsListen; address != "" {
		used = first(p.sockets.Matching("tcp", address))
	}
	configured := settings.Proxy.Listeners
	isDefault := len(p.flags.Listen) == 0 && len(configured) == 1 && configured[0].Address == defaultAddress

	var listeners []proxy.Listener
	for _, listener := range configured {
		addresses := p.sockets.Matching("tcp", listener.Address)
		if isDefault {
			addresses = p.sockets.Activated("tcp")
		}
		addresses = slices.DeleteFunc(addresses, func(a string) bool { return slices.Contains(used, a) })
		used = append(used, addresses...)
		if len(addresses) == 0 {
			listeners = append(listeners, listener)
		}
		for _, listener.Address = range addresses {
			listeners = append(listeners, listener)
		}
	}
	settings.Proxy.Listeners = listeners

	warnings = unusedSockets("TCP", p.sockets.Activated("tcp"), used)
	used = nil
	if settings.Tunnel != nil {
		used = first(p.sockets.Matching("udp", settings.Tunnel.Address))
	}
	return append(warnings, unusedSockets("UDP", p.sockets.Activated("udp"), used)...)
}

func first(addresses []string) []string { return addresses[:min(1, len(addresses))] }

func unusedSockets(network string, activated, used []string) (warnings []string) {
	for _, address := range activated {
		if !slices.Contains(used, address) {
			warnings = append(warnings, fmt.Sprintf("systemd passed the %s socket %s, but nothing is configured to listen there", network, address))
		}
	}
	return warnings
}

type listening struct{ address, protocol string }

// announceListeners logs the sockets that have come and gone since last time.
func (p *process) announceListeners() {
	var current []listening
	for i, address := range p.proxy.Addrs() {
		protocol := "tls"
		if p.settings.Proxy.Listeners[i].Plaintext {
			protocol = "ws"
		}
		current = append(current, listening{address.String(), protocol})
	}
	if socket := p.tunnels.socket; socket != nil {
		current = append(current, listening{socket.LocalAddr().String(), "quic"})
	}
	if listener := p.admin.webListener; listener != nil {
		current = append(current, listening{listener.Addr().String(), "metrics"})
	}
	p.logMissing("stopped listening", p.announced, current)
	p.logMissing("listening", current, p.announced)
	p.announced = current
}

func (p *process) logMissing(message string, these, from []listening) {
	for _, l := range these {
		if !slices.Contains(from, l) {
			p.log.Info(message, "address", l.address, "protocol", l.protocol)
		}
	}
}

// withBindAdvice adds the usual remedy to a failure to bind. The example shows
// how to give this socket another port.
func withBindAdvice(err error, example, executable string) error {
	var failed *net.OpError
	if !errors.As(err, &failed) || failed.Addr == nil {
		return err
	}
	_, portText, _ := net.SplitHostPort(failed.Addr.String())
	port, _ := strconv.Atoi(portText)
	network, flag := "tcp", "t"
	if failed.Addr.Network() == "udp" {
		network, flag = "udp", "u"
	}
	switch {
	case errors.Is(err, os.ErrPermission) && port < firstUnprivilegedPort:
		return fmt.Errorf(`%w
Port %d needs a privilege that this user lacks. Do one of these:
  use a port from 1024 up:  %s
  grant the capability:     sudo setcap cap_net_bind_service=+ep %s
  in a systemd unit:        AmbientCapabilities=CAP_NET_BIND_SERVICE
  in a container:           set the sysctl net.ipv4.ip_unprivileged_port_start=0`,
			err, port, example, cmp.Or(executable, "meshgate"))
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf(`%w
Something else has %s port %d; "ss -l%snp sport = :%[3]d" names it. Stop it, or use another port,
as with %[5]s. If it is a running meshgate, "meshgate upgrade" replaces it in place`, err, network, port, flag, example)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w\nThis machine does not have that address. Leave the host out, as in :%d, to listen on all", err, port)
	default:
		return err
	}
}
