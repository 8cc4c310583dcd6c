package gateway

import (
	"maps"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

func TestTheHistoryCountsEveryRefusalAndKeepsTheLatest(t *testing.T) {
	var history refusalHistory
	peer := netip.MustParseAddrPort("127.0.0.1:1")
	history.add(proxy.ReasonBadCertificate, peer, "stranger", "")
	history.add(proxy.ReasonOverLimit, peer, "oldest", "")
	for range keptRefusals {
		history.add(proxy.ReasonOverLimit, peer, "busy", "")
	}
	stats := proxy.Stats{Unrouted: map[proxy.Reason]uint64{proxy.ReasonOverLimit: 100}}
	history.addTo(&stats)
	kept := map[string]int{}
	for _, refusal := range stats.Refusals {
		kept[refusal.Site]++
	}
	if stats.Unrouted[proxy.ReasonOverLimit] != 101+keptRefusals || !maps.Equal(kept, map[string]int{"stranger": 1, "busy": keptRefusals}) {
		t.Errorf("counted %v, and kept %v", stats.Unrouted, kept)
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
