package proxy

import (
	"fmt"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func serverWithRoutes(t *testing.T) (*Server, func(hosts ...string)) {
	server, err := New(Options{Portable: true})
	must.Succeed(t, err)
	t.Cleanup(func() { server.Close() })
	return server, func(hosts ...string) {
		var config Config
		for _, host := range hosts {
			config.Routes = append(config.Routes, Route{Host: host, Backends: []string{"127.0.0.1:1"}})
		}
		must.Succeed(t, server.Apply(config))
	}
}

func TestRoutesThatNoPeerUsedLeaveNoCounters(t *testing.T) {
	server, apply := serverWithRoutes(t)
	for i := range 100 {
		apply(fmt.Sprintf("h%d.example.com", i))
	}
	if kept := len(server.record.Used()); kept != 0 {
		t.Errorf("%d routes have counters", kept)
	}
	if routes := server.Stats().Routes; len(routes) != 1 || routes[0].Host != "h99.example.com" || routes[0].Removed {
		t.Errorf("the statistics list %+v", routes)
	}
}

func TestARemovedRoutesCountersStayForTheRetention(t *testing.T) {
	server, apply := serverWithRoutes(t)
	apply("back", "busy", "gone")
	for _, host := range []string{"back", "busy", "gone"} {
		server.record.Ended(server.record.Route(host), Event{Reason: ReasonPeerClosed})
	}
	server.record.Route("busy").Active.Add(1)
	apply()
	server.record.Route("late") // As for an arrival that still has the old table.
	apply("back")

	expect := func(after time.Duration, want string) {
		t.Helper()
		server.record.Prune(time.Now().Add(after))
		got := ""
		for _, r := range server.Stats().Routes {
			got += fmt.Sprintf("%s:%d ", r.Host, r.Closed[ReasonPeerClosed])
		}
		if got != want {
			t.Errorf("after %s the statistics have %q, not %q", after, got, want)
		}
	}
	expect(retention/2, "back:1 busy:1 gone:1 late:0 ")
	expect(2*retention, "back:1 busy:1 ")
}
