package gateway

import (
	"log/slog"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func TestEveryRefusalIsCountedWithTheProxys(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	server, err := proxy.New(proxy.Options{})
	must.Succeed(t, err)
	defer server.Close()
	g := &Gateway{record: record.Of(server), log: log, metrics: newGatewayMetrics(nil)}
	peer := netip.MustParseAddrPort("127.0.0.1:1")
	g.Refused(peer, "stranger", errGatewayFull)
	for range 20 {
		g.Refused(peer, "busy", errTooManyTunnels)
	}
	stats := server.Stats()
	if stats.Unrouted[proxy.ReasonOverLimit] != 21 || len(stats.Refusals) == 0 || stats.Refusals[0].Site != "busy" {
		t.Errorf("counted %v, and kept %v", stats.Unrouted, stats.Refusals)
	}
}

func TestASilentTunnelGivesWayToANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r registry
		r.open()
		add := func() (added, stale *inbound, err error) {
			added = &inbound{site: "exec", started: time.Now()}
			_, stale, err = r.add(added)
			return added, stale, err
		}
		silent, _, _ := add()
		time.Sleep(2 * staleAfter)
		for range maxTunnelsPerSite - 1 {
			_, _, _ = add()
		}
		if _, stale, err := add(); stale != silent || err != nil {
			t.Errorf("got %p, %v; want %p", stale, err, silent)
		}
	})
}
