package site

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// nameserver answers every question for an IPv4 address with one.
func nameserver(t *testing.T, address string) netip.AddrPort {
	conn := udppath.Listen(t, "127.0.0.1:0")
	var serving sync.WaitGroup
	serving.Go(func() {
		for buffer := make([]byte, 512); ; {
			n, client, err := conn.ReadFromUDPAddrPort(buffer)
			var message dnsmessage.Message
			if err != nil || message.Unpack(buffer[:n]) != nil {
				return
			}
			if message.Response = true; message.Questions[0].Type == dnsmessage.TypeA {
				message.Answers = []dnsmessage.Resource{{
					Header: dnsmessage.ResourceHeader{Name: message.Questions[0].Name, Class: dnsmessage.ClassINET},
					Body:   &dnsmessage.AResource{A: netip.MustParseAddr(address).As4()},
				}}
			}
			_, _ = conn.WriteToUDPAddrPort([]byte("noise"), client)
			_, _ = conn.WriteToUDPAddrPort(must.Get(message.Pack()), client)
		}
	})
	t.Cleanup(func() { conn.Close(); serving.Wait() })
	return pump.AddrPort(conn.LocalAddr())
}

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
			servers := []netip.AddrPort{nameserver(t, "127.0.0.2"), nameserver(t, "127.0.0.1")}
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
