package page

import (
	"testing"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

func TestPlotFollowsRatesAcrossRouteChanges(t *testing.T) {
	var history trafficHistory
	start := time.Now()
	history.record(start, []proxy.RouteStats{{Host: "a", BytesToBackend: 1 << 40}, {Host: "b"}})
	history.record(start.Add(2*time.Second), []proxy.RouteStats{{Host: "a", BytesToBackend: 1<<40 + 8192}, {Host: "b"}})
	history.record(start.Add(32*time.Second), []proxy.RouteStats{{Host: "b", BytesToPeer: 30 * 2048}})
	got := history.plot()
	if got.Peak != "4.0 KiB/s" || got.Span != "1 min" ||
		got.ToBackend != (plotLine{"300.0,0.0 600.0,100.0", "0 B/s"}) ||
		got.ToPeer != (plotLine{"300.0,100.0 600.0,50.0", "2.0 KiB/s"}) {
		t.Errorf("got %+v", got)
	}
	history.record(start.Add(time.Hour), nil)
	if len(history.samples) != 1 {
		t.Errorf("%d samples were kept", len(history.samples))
	}
}
