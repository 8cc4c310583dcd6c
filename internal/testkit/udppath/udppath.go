// Package udppath is a network path that tests can Spoil.
package udppath

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Path is a NAT between sites and the gateway that can lose packets.
type Path struct {
	// Address is where sites send. Its TCP port is free too.
	Address string
	front   *net.UDPConn
	running sync.WaitGroup

	mu       sync.Mutex
	gateway  netip.AddrPort
	mappings map[netip.AddrPort]*net.UDPConn
	drop     func(size int) bool
	dropped  int
}

// New returns a path that leads nowhere yet.
func New(t *testing.T) *Path {
	p := &Path{Address: testkit.FreeAddr(t), mappings: map[netip.AddrPort]*net.UDPConn{}}
	p.front = Listen(t, p.Address)
	_ = p.front.SetReadBuffer(4 << 20) // A small one only loses more packets.
	var outward sync.WaitGroup
	outward.Go(func() { p.relay(p.front, p.toGateway) })
	t.Cleanup(func() {
		p.front.Close()
		outward.Wait()
		p.Rebind()
		p.running.Wait()
	})
	return p
}

func (p *Path) relay(from *net.UDPConn, pass func(packet []byte, source netip.AddrPort)) {
	buffer := make([]byte, 2048)
	for {
		n, source, err := from.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		p.mu.Lock()
		if p.drop != nil && p.drop(n) {
			p.dropped++
		} else if err == nil {
			pass(buffer[:n], source)
		}
		p.mu.Unlock()
	}
}

func (p *Path) toGateway(packet []byte, site netip.AddrPort) {
	mapping := p.mappings[site]
	if mapping == nil {
		var err error
		if mapping, err = net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			return
		}
		_ = mapping.SetReadBuffer(4 << 20)
		p.mappings[site] = mapping
		p.running.Go(func() {
			p.relay(mapping, func(reply []byte, _ netip.AddrPort) { _, _ = p.front.WriteToUDPAddrPort(reply, site) })
		})
	}
	_, _ = mapping.WriteToUDPAddrPort(packet, p.gateway)
}

// LeadTo sets the gateway.
func (p *Path) LeadTo(gateway net.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gateway = gateway.(*net.UDPAddr).AddrPort()
}

// Rebind forgets every mapping, so that each site gets a new source port.
func (p *Path) Rebind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, mapping := range p.mappings {
		mapping.Close()
	}
	clear(p.mappings)
}

// Spoil drops the packets that drop picks, in both directions. Nil mends the path.
func (p *Path) Spoil(drop func(size int) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop = drop
}

// Drops counts the packets that were dropped.
func (p *Path) Drops() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped
}

// Everything is an outage.
func Everything(int) bool { return true }

// OneIn is random loss.
func OneIn(n int) func(int) bool {
	random := rand.New(rand.NewPCG(1, 2))
	return func(int) bool { return random.IntN(n) == 0 }
}

// OverMTU1280 leaves room for the headers of IPv6 and UDP.
func OverMTU1280(size int) bool { return size > 1280-40-8 }

// Listen binds a UDP socket.
func Listen(t *testing.T, address string) *net.UDPConn {
	t.Helper()
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
	must.Succeed(t, err)
	return conn
}
