package tunnel

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// path is a NAT between sites and the gateway that can lose packets.
type path struct {
	address string
	front   *net.UDPConn
	running sync.WaitGroup

	mu       sync.Mutex
	gateway  netip.AddrPort
	mappings map[netip.AddrPort]*net.UDPConn
	drop     func(size int) bool
	dropped  int
	// other, if set, gets every port but the first, as a load balancer's second replica might.
	other netip.AddrPort
	first netip.AddrPort
}

func newPath(t *testing.T) *path {
	p := &path{address: testkit.FreeAddr(t), mappings: map[netip.AddrPort]*net.UDPConn{}}
	p.front = listenUDP(t, p.address)
	_ = p.front.SetReadBuffer(4 << 20) // A small one only loses more packets.
	var outward sync.WaitGroup
	outward.Go(func() { p.relay(p.front, p.toGateway) })
	t.Cleanup(func() {
		p.front.Close()
		outward.Wait()
		p.rebind()
		p.running.Wait()
	})
	return p
}

func (p *path) relay(from *net.UDPConn, pass func(packet []byte, source netip.AddrPort)) {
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

func (p *path) toGateway(packet []byte, site netip.AddrPort) {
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
	if !p.first.IsValid() {
		p.first = site
	}
	if p.other.IsValid() && site != p.first {
		_, _ = mapping.WriteToUDPAddrPort(packet, p.other)
	} else {
		_, _ = mapping.WriteToUDPAddrPort(packet, p.gateway)
	}
}

func (p *path) leadTo(gateway net.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gateway = addrPort(gateway)
}

// rebind forgets every mapping, so that each site gets a new source port.
func (p *path) rebind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, mapping := range p.mappings {
		mapping.Close()
	}
	clear(p.mappings)
}

// spoil drops the packets that drop picks, in both directions. Nil mends the path.
func (p *path) spoil(drop func(size int) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop = drop
}

func (p *path) drops() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.dropped
}

func (p *path) ports() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.mappings)
}

func everything(int) bool { return true }

func oneIn(n int) func(int) bool {
	random := rand.New(rand.NewPCG(1, 2))
	return func(int) bool { return random.IntN(n) == 0 }
}

// overMTU1280 leaves room for the headers of IPv6 and UDP.
func overMTU1280(size int) bool { return size > 1280-40-8 }
