package site

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"testing"

	"github.com/miekg/dns"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// connectPast has a site on 127.0.0.2 find its gateway, on 127.0.0.1, despite these hosts entries.
func connectPast(t *testing.T, transport string, entries []string, resolvers ...*dns.ClientConfig) {
	r := newRig(t)
	r.listenTCP()
	_, port, _ := net.SplitHostPort(r.path.Address)
	site := r.newSite(transport, r.ca.Node("exec"), through("gateway.test:"+port))
	site.address = "127.0.0.2:" + port
	probe, err := net.Listen("tcp", site.address)
	if err != nil {
		t.Skipf("skipped: %v", err)
	}
	probe.Close()
	site.uplink.lookup = func(context.Context, string, string) (addresses []netip.Addr, _ error) {
		for _, entry := range entries {
			addresses = append(addresses, netip.MustParseAddr(entry))
		}
		return addresses, nil
	}
	site.uplink.resolvers = func() []*dns.ClientConfig { return resolvers }
	peer, far := site.start().connect()
	must.Succeed(t, exchange(peer, far, 1000))
}

func resolverAt(server netip.AddrPort, search ...string) *dns.ClientConfig {
	return &dns.ClientConfig{Servers: []string{server.Addr().String()}, Port: strconv.Itoa(int(server.Port())), Search: search, Ndots: 1}
}

func TestTheGatewayIsFoundPastAHostsEntryForTheSite(t *testing.T) {
	for _, transport := range []string{carrier.QUIC, carrier.TLS, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			// The first is a stub that reads the hosts file too.
			stub, upstream := testkit.Nameserver(t, "127.0.0.1:0", "127.0.0.2"), testkit.Nameserver(t, "127.0.0.1:0", "127.0.0.1")
			connectPast(t, transport, []string{"127.0.0.2", "::1"}, resolverAt(stub), resolverAt(upstream))
		})
	}
}

func TestTheGatewayIsFoundInAnotherHostsEntry(t *testing.T) {
	for _, entries := range [][]string{{"127.0.0.1", "127.0.0.2"}, {"127.0.0.2", "127.0.0.1"}} {
		t.Run(entries[0], func(t *testing.T) { connectPast(t, carrier.TLS, entries) })
	}
}

func TestTheGatewayIsFoundInASearchDomain(t *testing.T) {
	socket := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	started := make(chan struct{})
	server := &dns.Server{PacketConn: socket, NotifyStartedFunc: func() { close(started) }}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, question *dns.Msg) {
		answer := new(dns.Msg).SetReply(question)
		if asked := question.Question[0]; asked.Name != "gateway.test.second.test." {
			answer.Rcode = dns.RcodeNameError
		} else if asked.Qtype == dns.TypeA {
			answer.Answer = []dns.RR{must.Get(dns.NewRR(asked.Name + " A 127.0.0.1"))}
		}
		_ = w.WriteMsg(answer) // The site would not connect.
	})
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { must.Succeed(t, server.Shutdown()) })
	resolver := resolverAt(socket.LocalAddr().(*net.UDPAddr).AddrPort(), "first.test", "second.test")
	connectPast(t, carrier.TLS, []string{"127.0.0.2"}, resolver)
}
