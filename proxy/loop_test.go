package proxy_test

import (
	"io"
	"net"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// forwarderTo stands for a load balancer or a NAT, which hides where a dial ends up.
func forwarderTo(t *testing.T, address string) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", address)
			if err != nil {
				near.Close()
				continue
			}
			for _, ends := range [][2]net.Conn{{near, far}, {far, near}} {
				go func() {
					_, _ = io.Copy(ends[0], ends[1])
					ends[0].Close()
				}()
			}
		}
	}()
	return listener.Addr().String()
}

func TestABackendThatLeadsBackToTheGatewayIsNamedAndPassedOver(t *testing.T) {
	for name, backendFor := range map[string]func(*testing.T, string) string{
		"by name": func(_ *testing.T, own string) string {
			_, port, _ := net.SplitHostPort(own)
			return "localhost:" + port
		},
		"through a forwarder": forwarderTo,
	} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, g *gateway) {
				g.apply()
				loop := backendFor(t, g.Addrs()[0].String())
				g.apply(routeTo(meshName, loop))
				peer := g.greet(meshName)
				expectAlert(t, peer, tlsutil.AlertInternalError)
				peer.Close()
				g.waitConnections(0)
				line := g.log.find("connection closed", "peer", peer.LocalAddr().String())[0]
				line.expect(t, "reason", string(proxy.ReasonNoBackend))
				line.expect(t, "detail", loop, "leads back to this gateway")
				if route := g.route(meshName); route.Dials.Count > 20 || route.Backends[0].Up {
					t.Errorf("the route is %+v", route)
				}

				h := newHop(t)
				g.apply(routeTo(meshName, loop, h.addr))
				g.link(meshName, h)
			})
		})
	}
}

func TestAHelloThatIsAnsweredMayComeAgainAndAgain(t *testing.T) {
	onBothEngines(t, func(_ *testing.T, g *gateway) {
		h := g.serve()
		for range 40 {
			g.link(meshName, h)
		}
	})
}
