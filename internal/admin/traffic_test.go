package admin

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func TestPlotFollowsRatesAcrossRouteChanges(t *testing.T) {
	var history trafficHistory
	start := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	history.record(start, []proxy.RouteStats{{Host: "a", BytesToBackend: 1 << 40}, {Host: "b"}})
	history.record(start.Add(2*time.Second), []proxy.RouteStats{{Host: "a", BytesToBackend: 1<<40 + 8192}, {Host: "b"}})
	history.record(start.Add(32*time.Second), []proxy.RouteStats{{Host: "b", BytesToPeer: 30 * 2048}})
	got := history.plot(start)
	if got.Peak != "Peak 4.0 KiB/s at 12:00:02 UTC" || fmt.Sprint(got.Scale) != "[4.0 KiB/s 2.0 KiB/s 0]" ||
		fmt.Sprint(got.Times) != "[11:59:32 11:59:47 12:00:02 12:00:17 12:00:32]" || got.Span != "1 min" ||
		got.ToBackend != (plotLine{"300.0,0.0 600.0,100.0", "0 B/s"}) ||
		got.ToPeer != (plotLine{"300.0,100.0 600.0,50.0", "2.0 KiB/s"}) {
		t.Errorf("got %+v", got)
	}
	history.record(start.Add(time.Hour), nil)
	if len(history.samples) != 1 {
		t.Errorf("%d samples were kept", len(history.samples))
	}
}

func TestThePlotCrossesAnUpgrade(t *testing.T) {
	old, successor, now := NewPage(nil, ""), NewPage(nil, ""), time.Now()
	old.traffic.record(now, []proxy.RouteStats{{Host: "a"}})
	old.traffic.record(now.Add(time.Second), []proxy.RouteStats{{Host: "a", BytesToPeer: 3 << 20}})
	if err := successor.Load(must.Get(old.Save())); err != nil {
		t.Fatal(err)
	}
	if got := successor.traffic.plot(now); !reflect.DeepEqual(got, old.traffic.plot(now)) || got.ToPeer.Now != "3.0 MiB/s" {
		t.Errorf("got %+v", got)
	}
}
