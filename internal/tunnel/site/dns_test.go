package site

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

func TestTheGatewayIsFoundPastAHostsEntryForTheSite(t *testing.T) {
	for _, transport := range []string{carrier.QUIC, carrier.TLS, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			_, port, _ := net.SplitHostPort(r.path.Address)
			site := r.newSite(transport, r.ca.Node("exec"), through("gateway.test:"+port))
			site.address = "127.0.0.2:" + port
			if probe, err := net.Listen("tcp", site.address); err != nil {
				t.Skipf("skipped: %v", err)
			} else {
				probe.Close()
			}
			site.uplink.network.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr("127.0.0.2")}, nil
			}
			// The first is a stub that reads the hosts file too.
			servers := []netip.AddrPort{testkit.Nameserver(t, "127.0.0.1:0", "127.0.0.2"), testkit.Nameserver(t, "127.0.0.1:0", "127.0.0.1")}
			site.uplink.network.nameservers = func() []netip.AddrPort { return servers }
			peer, far := site.start().connect()
			must.Succeed(t, exchange(peer, far, 1000))
		})
	}
}

func TestParseNameservers(t *testing.T) {
	got := parseNameservers("# nameserver 192.0.2.9\r\nsearch test\r\n\tnameserver  192.0.2.1 # ours\r\nnameserver fe80::1%eth0\nnameserver name\nnameserver")
	if want := []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:53"), netip.MustParseAddrPort("[fe80::1%eth0]:53")}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
