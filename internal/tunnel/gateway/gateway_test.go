package gateway

import (
	"log/slog"
	"net/netip"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

func TestEveryRefusalIsCountedWithTheProxys(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	server, err := proxy.New(proxy.Options{})
	must.Succeed(t, err)
	defer server.Close()
	g := New(Options{Record: server.Record(), Log: log})
	peer := netip.MustParseAddrPort("127.0.0.1:1")
	g.refused(carrier.QUIC, peer, "stranger", errGatewayFull)
	for range 20 {
		g.refused(carrier.QUIC, peer, "busy", errTooManyTunnels)
	}
	stats := server.Stats()
	if stats.Unrouted[proxy.ReasonOverLimit] != 21 || len(stats.Refusals) == 0 || stats.Refusals[0].Site != "busy" {
		t.Errorf("counted %v, and kept %v", stats.Unrouted, stats.Refusals)
	}
}
