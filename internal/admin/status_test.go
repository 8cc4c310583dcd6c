package admin

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func TestFilters(t *testing.T) {
	for filter, want := range map[Filter][]uint64{
		{}:                                  {1, 2, 3},
		{Limit: 2}:                          {1, 2},
		{Route: "MESH.example.com."}:        {1, 2},
		{SNI: "mesh.example.com"}:           {1, 2},
		{SNI: "rel*"}:                       {3},
		{Node: "*"}:                         {3},
		{Peer: "203.0.113.7"}:               {1},
		{Peer: "203.0.113.0/24"}:            {1, 3},
		{Peer: "[2001:db8::7]:40002"}:       {2},
		{Peer: "203.0.113.7:9"}:             nil,
		{Backend: "hop-b"}:                  {3},
		{BackendLocal: "10.0.0.2:50003"}:    {3},
		{Activity: "transfer"}:              {1},
		{State: "held"}:                     {2},
		{Search: "EXEC-"}:                   {3},
		{State: "open", Search: "mesh.exa"}: {1},
	} {
		var got []uint64
		for _, conn := range must.Get(ReadStatus(sampleGateway(), "", filter)).Connections {
			got = append(got, conn.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", filter, got, want)
		}
	}
	s := must.Get(ReadStatus(sampleGateway(), "", Filter{Peer: "198.51.100.3"}))
	if len(s.Refusals) != 1 || len(s.Refusals[0].Recent) != 1 {
		t.Errorf("refusals were not narrowed: %+v", s.Refusals)
	}
}

func TestBadFiltersAreNamed(t *testing.T) {
	for filter, want := range map[Filter]string{
		{Route: "a b"}:                     "route: ",
		{Node: "exec-["}:                   "node: ",
		{Peer: "site-7"}:                   "peer: ",
		{BackendLocal: "1.2.3"}:            "backend-local: ",
		{State: "up"}:                      "hello, dialing, held, open",
		{Activity: "busy"}:                 "idle, job, transfer",
		{Limit: -1}:                        "limit: ",
		{Search: strings.Repeat("x", 513)}: "512 bytes",
	} {
		wantError(t, filter.Validate(), want)
	}
}

func TestNodeFindsATunnelsSite(t *testing.T) {
	gateway := sampleGateway()
	gateway.Conns[0].Site = "exec-3"
	if got := must.Get(ReadStatus(gateway, "", Filter{Node: "exec-3"})).Connections; len(got) != 1 || got[0].ID != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestQueries(t *testing.T) {
	gateway := sampleGateway()
	gateway.Conns[2].Peer = netip.MustParseAddrPort("203.0.113.77:40003")
	for query, want := range map[string][]uint64{
		"": {2, 1, 3}, "203.0.113.7": {1}, "203.0.113": {1, 3}, "203.0.113.64/26": {3}, "2001:db8::/32": {2},
		"10.0.0.2:50003": {3}, "EXEC-*": {3}, "*.example.com open": {1, 3}, "Held": {2}, "transfer": {1}, "hop-a": {1}, "[": {2},
		"route=mesh.example.com state=open": {1}, "--node 'exec-*'": {3}, "--backend=hop-b": {3}, "nothing": nil,
	} {
		var got []uint64
		filter := must.Get(parseQuery(query))
		filter.troubleFirst = true
		for _, conn := range must.Get(ReadStatus(gateway, "", filter)).Connections {
			got = append(got, conn.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %v, want %v", query, got, want)
		}
	}
	for query, want := range map[string]string{"peer=site": "peer: ", strings.Repeat("a ", 17): "16 words"} {
		_, err := parseQuery(query)
		wantError(t, err, want)
	}
}

func FuzzQuery(f *testing.F) {
	f.Add("--node exec-* 10.0.0.0/8 held [ --state")
	f.Fuzz(func(t *testing.T, query string) {
		if filter, err := parseQuery(query); err == nil {
			if _, err := ReadStatus(sampleGateway(), "", filter); err != nil {
				t.Errorf("%q was accepted, and then: %v", query, err)
			}
		}
	})
}

func TestProblemsComeGravestFirstWhateverTheFilter(t *testing.T) {
	gateway := sampleGateway()
	gateway.Self = Process{Draining: true, Config: Config{ReloadError: "line 3"}}
	gateway.Totals.Admitted = 401
	gateway.Totals.Routes = append(gateway.Totals.Routes, proxy.RouteStats{Host: "empty.example.com"})
	want := []string{
		"the gateway is draining, and will exit", "the last reload failed, so the old configuration still runs",
		"1 of 2 backends is down (hop-a:27199)", "1 route has no backend (empty.example.com)", "1 peer is held", "1 node is failing",
		"401 of 500 connections are in use",
	}
	if got := must.Get(ReadStatus(gateway, "", Filter{Route: "relay.example.com"})).Problems; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
