package site

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

const (
	defaultGatewayPort = "443"
	maxGateways        = 32
)

var errLoop = errors.New("--gateway leads back to --listen")

// target is one entry of --gateway.
type target struct {
	host       string
	port       uint16
	serverName string
	// proxy is how TCP reaches it, or nil for directly.
	proxy *url.URL
	// addresses counts those of its last look-up.
	addresses atomic.Int32
}

func (g *target) String() string { return net.JoinHostPort(g.host, strconv.Itoa(int(g.port))) }

// network says where the gateways are, and reaches them over TCP. Its callers
// number their attempts, and each number is a choice. Those go round the gateways and their addresses.
type network struct {
	gateways  []*target
	resolvers func() []*dns.ClientConfig
	lookup    func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// listening is where peers dial.
	listening netip.AddrPort
	// congestion is the choice for each TCP connection.
	congestion string
}

// gateways returns the entries of --gateway.
func (o *Options) gateways() (gateways []*target, err error) {
	for _, address := range strings.FieldsFunc(o.Gateway, func(r rune) bool { return r == ',' || r == ' ' }) {
		g := new(target)
		if g.host, g.port, err = parseGateway(address); err != nil {
			return nil, err
		}
		if g.proxy, err = proxyFor(o.Proxy, g); err != nil {
			return nil, err
		}
		g.serverName = cmp.Or(o.ServerName, g.host)
		if net.ParseIP(g.host) != nil {
			g.serverName = cmp.Or(o.ServerName, o.NameForAddresses, g.host)
		}
		gateways = append(gateways, g)
	}
	switch {
	case len(gateways) == 0:
		return nil, errors.New("--gateway is required: the gateway's HOST:PORT; or give --receptor-config")
	case len(gateways) > maxGateways:
		return nil, fmt.Errorf("--gateway has %d addresses, and the limit is %d", len(gateways), maxGateways)
	}
	return gateways, nil
}

func parseGateway(address string) (host string, port uint16, err error) {
	withPort := address
	if _, _, err := net.SplitHostPort(address); err != nil {
		withPort = net.JoinHostPort(strings.Trim(address, "[]"), defaultGatewayPort)
	}
	canonical, err := proxy.ParseBackend(withPort)
	if err != nil {
		return "", 0, fmt.Errorf("--gateway %.300q: write it as HOST:PORT or [v6]:PORT, with a port from 1 to 65535", address)
	}
	host, digits, _ := net.SplitHostPort(canonical) // ParseBackend has checked both.
	number, _ := strconv.ParseUint(digits, 10, 16)
	return host, uint16(number), nil
}

// setListening comes before any dial. It drops a proxy that is the site itself,
// as when HTTPS_PROXY is set for the whole host to send Receptor here.
func (n *network) setListening(address netip.AddrPort, log *slog.Logger) {
	n.listening = address
	for _, g := range n.gateways {
		if g.proxy == nil || g.proxy.Port() != strconv.Itoa(int(address.Port())) {
			continue
		}
		host, _ := netip.ParseAddr(g.proxy.Hostname()) // A name is not one of the addresses below.
		if g.proxy.Hostname() == "localhost" || host.IsLoopback() || host == address.Addr() {
			log.Info("the proxy is this program's own --listen, so it is not used", "proxy", g.proxy.Host)
			g.proxy = nil
		}
	}
}

func (n *network) gatewayOf(choice int) *target { return n.gateways[choice%len(n.gateways)] }

// resolve looks a gateway up anew, since its name may have moved, and returns the chosen address.
func (n *network) resolve(ctx context.Context, choice int) (netip.AddrPort, error) {
	g := n.gatewayOf(choice)
	addresses, err := n.lookup(ctx, "ip", g.host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	isSite := func(address netip.Addr) bool { return n.isSite(netip.AddrPortFrom(address.Unmap(), g.port)) }
	named := net.ParseIP(g.host) == nil && g.host != "localhost"
	switch looped := slices.ContainsFunc(addresses, isSite); {
	case looped && !named:
		return netip.AddrPort{}, errLoop
	case looped:
		if addresses, err = n.lookPastSite(ctx, g.host, addresses, isSite); err != nil {
			return netip.AddrPort{}, fmt.Errorf("%w through a hosts entry, and %w; give --gateway an address", errLoop, err)
		}
	case named && addresses[0].Unmap() == n.listening.Addr() && choice/len(n.gateways)%2 == 1:
		// A hosts entry may lead to this host on another port too. That can also be a
		// gateway on this host, so the two alternate.
		if others, err := lookUpInDNS(ctx, n.resolvers(), g.host, isSite); err == nil {
			addresses = others
		}
	}
	g.addresses.Store(int32(len(addresses)))
	addresses = interleave(addresses)
	return netip.AddrPortFrom(addresses[choice/len(n.gateways)%len(addresses)], g.port), nil
}

// lookPastSite finds a host where Receptor did before an entry sent it to the site:
// among the other entries of the hosts file, or else in DNS.
func (n *network) lookPastSite(ctx context.Context, host string, entries []netip.Addr, isSite func(netip.Addr) bool) ([]netip.Addr, error) {
	// People write an entry for ::1 beside one for 127.0.0.1, and mean the site by both.
	others := slices.DeleteFunc(entries, func(address netip.Addr) bool {
		return isSite(address) || address.IsLoopback() && address.Unmap().Is4() != n.listening.Addr().Is4()
	})
	if len(others) > 0 {
		return others, nil
	}
	return lookUpInDNS(ctx, n.resolvers(), host, isSite)
}

// interleave lets the IP versions alternate, so that one which is broken costs one attempt at a time.
func interleave(addresses []netip.Addr) (mixed []netip.Addr) {
	is4 := addresses[0].Unmap().Is4()
	byVersion := map[bool][]netip.Addr{}
	// A resolver may rotate its answers, and a choice should mean the same address each time.
	for _, address := range slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare) {
		address = address.Unmap()
		byVersion[address.Is4()] = append(byVersion[address.Is4()], address)
	}
	for i := range addresses {
		for _, group := range [][]netip.Addr{byVersion[is4], byVersion[!is4]} {
			if i < len(group) {
				mixed = append(mixed, group[i])
			}
		}
	}
	return mixed
}

// dialTCP connects to the chosen gateway, through its proxy if it has one.
func (n *network) dialTCP(ctx context.Context, choice int) (net.Conn, error) {
	if g := n.gatewayOf(choice); g.proxy != nil {
		return DialThrough(ctx, g.proxy, g.String(), n.dialDirect)
	}
	address, err := n.resolve(ctx, choice)
	if err != nil {
		return nil, err
	}
	return n.dialDirect(ctx, "tcp", address.String())
}

func (n *network) isSite(address netip.AddrPort) bool {
	return address == n.listening || address.Port() == n.listening.Port() && n.listening.Addr().IsUnspecified() && address.Addr().IsLoopback()
}

// dialDirect catches any other way back to the site, by which one peer would be
// passed round until the site was full.
func (n *network) dialDirect(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	local, remote := pump.AddrPort(conn.LocalAddr()).Addr(), pump.AddrPort(conn.RemoteAddr())
	if n.isSite(remote) || remote == netip.AddrPortFrom(local, n.listening.Port()) && n.listening.Addr().IsUnspecified() {
		conn.Close()
		return nil, errLoop
	}
	pump.SetCongestion(conn, n.congestion)
	return conn, nil
}
