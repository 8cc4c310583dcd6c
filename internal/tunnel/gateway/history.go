package gateway

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
)

const keptRefusals = 10

// refusalHistory keeps, for status, the refusals that the proxy never sees.
type refusalHistory struct {
	mu     sync.Mutex
	totals map[proxy.Reason]uint64
	latest map[proxy.Reason][]proxy.Refusal // oldest first
}

func (h *refusalHistory) add(reason proxy.Reason, peer netip.AddrPort, site, detail string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.totals == nil {
		h.totals, h.latest = map[proxy.Reason]uint64{}, map[proxy.Reason][]proxy.Refusal{}
	}
	h.totals[reason]++
	latest := append(h.latest[reason], proxy.Refusal{
		ConnInfo:   proxy.ConnInfo{Peer: peer, Transport: carrier.QUIC, Site: site},
		CloseError: proxy.CloseError{Reason: reason, Detail: detail},
		Time:       time.Now(),
	})
	h.latest[reason] = slices.Delete(latest, 0, max(0, len(latest)-keptRefusals))
}

func (h *refusalHistory) addTo(stats *proxy.Stats) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if stats.Unrouted == nil {
		stats.Unrouted = map[proxy.Reason]uint64{}
	}
	for reason, total := range h.totals {
		stats.Unrouted[reason] += total
		stats.Refusals = append(stats.Refusals, h.latest[reason]...)
	}
	slices.SortStableFunc(stats.Refusals, func(a, b proxy.Refusal) int { return b.Time.Compare(a.Time) })
}
