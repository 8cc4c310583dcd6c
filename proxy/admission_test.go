package proxy_test

import (
	"bufio"
	"bytes"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func proxyV2(command, family byte, body ...byte) []byte {
	return append(append([]byte("\r\n\r\n\x00\r\nQUIT\n"), 0x20|command, family, byte(len(body)>>8), byte(len(body))), body...)
}

// nlbTLVs is a checksum, a VPC endpoint ID and padding, as an AWS NLB sends them.
var nlbTLVs = slices.Concat([]byte{3, 0, 4, 1, 2, 3, 4, 0xea, 0, 5, 1, 'v', 'p', 'c', 'e', 4, 0, 54}, make([]byte, 54))

func proxyV1(source string) []byte {
	if net.ParseIP(source).To4() == nil {
		return []byte("PROXY TCP6 " + source + " 2001:db8::1 4000 443\r\n")
	}
	return []byte("PROXY TCP4 " + source + " 203.0.113.1 4000 443\r\n")
}

func (g *gateway) behindBalancer() *hop {
	g.config.Listeners[0].AcceptProxyFrom = prefixes("127.0.0.0/8")
	return g.serve()
}

func (g *gateway) greetFrom(source string) *net.TCPConn {
	peer := g.dial()
	send(g.t, peer, append(proxyV1(source), hello(meshName)...))
	return peer
}

func TestProxyHeadersGiveTheTrueSource(t *testing.T) {
	addresses := []byte{198, 51, 100, 9, 203, 0, 113, 1, 0x0f, 0xa0, 1, 187}
	cases := map[string]struct {
		header []byte
		source string // empty for the socket's own
	}{
		"v1":                       {proxyV1("198.51.100.9"), "198.51.100.9:4000"},
		"v1 IPv6":                  {proxyV1("2001:db8::9"), "[2001:db8::9]:4000"},
		"v1 unknown":               {[]byte("PROXY UNKNOWN\r\n"), ""},
		"v2":                       {proxyV2(1, 0x11, addresses...), "198.51.100.9:4000"},
		"v2 with TLVs":             {proxyV2(1, 0x11, slices.Concat(addresses, nlbTLVs)...), "198.51.100.9:4000"},
		"v2 LOCAL":                 {proxyV2(0, 0), ""},
		"v2 LOCAL with 84 bytes":   {proxyV2(0, 0, slices.Concat(addresses, nlbTLVs)...), ""},
		"v2 LOCAL with a protocol": {proxyV2(0, 0x11, slices.Concat(addresses, nlbTLVs)...), ""},
	}
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.behindBalancer()
		for name, c := range cases {
			for _, segment := range []int{1 << 20, 1} {
				peer := g.dial()
				for part := range slices.Chunk(slices.Concat(c.header, hello(meshName)), segment) {
					send(t, peer, part)
				}
				expect(t, h.accept(), hello(meshName))
				want := c.source
				if want == "" {
					want = peer.LocalAddr().String()
				}
				if live := g.Connections(); live[len(live)-1].Peer.String() != want {
					t.Errorf("%s: the peer is %s, want %s", name, live[len(live)-1].Peer, want)
				}
			}
		}
	})
}

func TestATrustedSourceMustSendAHeaderOnThatListenerOnly(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Listeners = append(g.config.Listeners, proxy.Listener{Address: "127.0.0.1:0"})
		h := g.behindBalancer()
		expectEnd(t, g.greet(meshName))
		g.closed(proxy.ReasonBadProxyHeader).expect(t, "detail", "sent no PROXY header")

		send(t, dial(t, g.Addrs()[1].String()), hello(meshName))
		expect(t, h.accept(), hello(meshName))

		check := g.dial()
		send(t, check, proxyV2(0, 0))
		check.Close()
		g.closed(proxy.ReasonProbe)
	})
}

func TestAllowFromSeesTheTrueSource(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.behindBalancer()
		g.apply(proxy.Route{Host: meshName, Backends: []string{h.addr}, AllowFrom: prefixes("::ffff:198.51.100.0/120", "127.0.0.1/32")})
		expectAlert(t, g.greetFrom("198.51.101.9"), tlsutil.AlertAccessDenied)
		h.expectNobody()
		g.greetFrom("198.51.100.9")
		expect(t, h.accept(), hello(meshName))
	})
}

func TestSendProxyIsNotCounted(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := newHop(t)
		for version := 1; version <= 2; version++ {
			g.apply(proxy.Route{Host: meshName, Backends: []string{h.addr}, SendProxy: version})
			peer := g.greet(meshName)
			backend := bufio.NewReader(h.accept())
			header, err := proxyproto.Read(backend)
			if err != nil || int(header.Version) != version ||
				header.SourceAddr.String() != peer.LocalAddr().String() || header.DestinationAddr.String() != peer.RemoteAddr().String() {
				t.Fatalf("the header is %+v (%v)", header, err)
			}
			expect(t, backend, hello(meshName))
			testkit.Eventually(t, "the hellos alone to be counted", func() bool {
				return g.route(meshName).BytesToBackend == uint64(version*len(hello(meshName)))
			})
		}
	})
}

func TestMaxConnections(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Limits.MaxConnections = 2
		h := g.serve()
		for range 20 {
			g.dial() // Silent clients take no one's place.
		}
		g.waitConnections(20)
		g.link(meshName, h)
		peer, _ := g.link(meshName, h)
		expectAlert(t, g.greet(meshName), tlsutil.AlertInternalError)
		g.closed(proxy.ReasonOverLimit).expect(t, "detail", "max_connections (2)")

		reset(peer)
		g.waitConnections(21)
		g.link(meshName, h)
	})
}

func TestPerSourceLimitCountsIPv6By64(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Limits.MaxConnectionsPerSource = 1
		h := g.behindBalancer()
		for _, source := range []string{"2001:db8:0:1::1", "2001:db8:0:2::1", "198.51.100.1", "198.51.100.2"} {
			g.greetFrom(source)
			expect(t, h.accept(), hello(meshName))
		}
		for _, source := range []string{"2001:db8:0:1:ffff::2", "198.51.100.1"} {
			expectAlert(t, g.greetFrom(source), tlsutil.AlertInternalError)
		}
	})
}

func TestNewConnectionRate(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		const attempts = 40
		g.config.Limits.NewConnectionsPerSource = 2
		g.behindBalancer()
		began := time.Now()
		for range attempts {
			g.greetFrom("198.51.100.1")
		}
		testkit.Eventually(t, "every attempt to be judged", func() bool {
			return g.Stats().Admitted+int(g.route(meshName).Closed[proxy.ReasonOverLimit]) == attempts
		})
		if admitted := g.Stats().Admitted; admitted < 2 || float64(admitted) > 2+2*time.Since(began).Seconds() {
			t.Errorf("%d got in within %s", admitted, time.Since(began))
		}
	})
}

func TestUnfinishedHellosAreShedOldestFirst(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		oldest := g.dial()
		g.waitConnections(1)
		// The largest unfinished hello there is: 64 KiB, a byte to a record.
		var unfinished []byte
		for _, b := range append([]byte{1, 1, 0, 0}, bytes.Repeat([]byte{0}, 65000)...) {
			unfinished = append(unfinished, 22, 3, 1, 0, 1, b)
		}
		for range 100 {
			_, _ = g.dial().Write(unfinished)
		}
		expectAlert(t, oldest, tlsutil.AlertInternalError)
		testkit.Eventually(t, "32 MiB at most to be kept", func() bool { return g.Stats().Opening <= 32<<20/len(unfinished) })
		g.link(meshName, h)
	})
}
