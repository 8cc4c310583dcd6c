package status

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/statustest"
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
		{State: "held"}:                     {2},
		{Search: "EXEC-"}:                   {3},
		{State: "open", Search: "mesh.exa"}: {1},
	} {
		var got []uint64
		for _, conn := range must.Get(Read(statustest.Sample(), "", filter)).Connections {
			got = append(got, conn.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", filter, got, want)
		}
	}
	status := must.Get(Read(statustest.Sample(), "", Filter{Peer: "198.51.100.3"}))
	if len(status.Refusals) != 1 || len(status.Refusals[0].Recent) != 1 {
		t.Errorf("refusals were not narrowed: %+v", status.Refusals)
	}
}

func TestBadFiltersAreNamed(t *testing.T) {
	for filter, want := range map[Filter]string{
		{Route: "a b"}:                     "route: ",
		{Node: "exec-["}:                   "node: ",
		{Peer: "site-7"}:                   "peer: ",
		{BackendLocal: "1.2.3"}:            "backend-local: ",
		{State: "up"}:                      "hello, dialing, held, open",
		{Limit: -1}:                        "limit: ",
		{Search: strings.Repeat("x", 513)}: "512 bytes",
	} {
		statustest.WantError(t, filter.Validate(), want)
	}
}

func TestFixesAreForRefusals(t *testing.T) {
	for reason, fix := range fixes {
		if !reason.Refusal() || len(fix) > 400 || strings.ContainsFunc(fix, func(r rune) bool { return !strconv.IsPrint(r) }) || fix == "" {
			t.Errorf("%s: %q", reason, fix)
		}
	}
}
