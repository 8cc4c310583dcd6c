package admin

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func rendered(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextIsAligned(t *testing.T) {
	gateway := sampleGateway()
	status := must.Get(snapshot(gateway, "1.2.3", Filter{}))
	status.PID = 42
	want := `meshgate version 1.2.3, pid 42, 3 of 500 connections in use, 0 opening

Routes
  HOST               MODE         SOURCE  ACTIVE  HELD  TO BACKEND  TO PEER
  mesh.example.com   passthrough  flag         2     1     3.0 MiB    900 B
  relay.example.com  relay        file         1     0         0 B      0 B

Backends
  BACKEND      ROUTE              HEALTH  ACTIVE  ERROR
  hop-a:27199  mesh.example.com   down         1  connection refused
  hop-b:27199  relay.example.com  up           1  -

Connections
  ID  PEER                 SNI                NODE       STATE    AGE  TO BACKEND  TO PEER  BACKEND      HOP SEES
  1   203.0.113.7:40001    Mesh.Example.com.  -          open   1d02h     3.0 MiB    900 B  hop-a:27199  10.0.0.2:50001
  2   [2001:db8::7]:40002  mesh.example.com   -          held   1h00m         0 B      0 B  -            -
  3   203.0.113.8:40003    relay.example.com  exec-東京  open   1h00m         0 B      0 B  hop-b:27199  10.0.0.2:50003

Recent refusals
  no_route, 17 in all
    Fix: ` + fixes[proxy.ReasonNoRoute] + `
    WHEN       PEER               SNI
    1h00m ago  198.51.100.2:1002  mseh.example.com
    3h00m ago  198.51.100.3:1003  -

  denied, 4 in all
    Fix: ` + fixes[proxy.ReasonDenied] + `
    WHEN       PEER               SNI               DETAIL
    2h00m ago  198.51.100.1:1001  mesh.example.com  not in allow_from
`
	if got := rendered(t, status.WriteText); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestATunnelsConnectionsAndRefusalsAreMarked(t *testing.T) {
	gateway := sampleGateway()
	gateway.connections[0].Transport, gateway.connections[0].Site = "quic", "east"
	gateway.stats.Refusals[0].ConnInfo = gateway.connections[0]
	status := must.Get(snapshot(gateway, "", Filter{}))
	if got := rendered(t, status.WriteText); strings.Count(got, "east (quic)") != 2 {
		t.Errorf("got\n%s", got)
	}
	if got := rendered(t, status.WriteJSON); strings.Count(got, `"site": "east"`) != 2 {
		t.Errorf("got\n%s", got)
	}
}

func TestEmptyListsAreArraysInJSON(t *testing.T) {
	got := rendered(t, must.Get(snapshot(&fakeGateway{}, "", Filter{})).WriteJSON)
	for _, key := range []string{"routes", "connections", "refusals"} {
		if !strings.Contains(got, `"`+key+`": []`) {
			t.Errorf("%s is not an empty array in %s", key, got)
		}
	}
}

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
		for _, conn := range must.Get(snapshot(sampleGateway(), "", filter)).Connections {
			got = append(got, conn.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", filter, got, want)
		}
	}
	status := must.Get(snapshot(sampleGateway(), "", Filter{Peer: "198.51.100.3"}))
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
		wantError(t, filter.Validate(), want)
	}
}

func TestFixesAreForRefusals(t *testing.T) {
	for reason, fix := range fixes {
		if !reason.Refusal() || printable(fix) != fix {
			t.Errorf("%s: %q", reason, fix)
		}
	}
}

func TestFormats(t *testing.T) {
	for _, test := range [][2]string{
		{formatBytes(1023), "1023 B"}, {formatBytes(1<<20 - 1), "1.0 MiB"}, {formatBytes(1<<64 - 1), "16.0 EiB"},
		{formatAge(-time.Second), "0s"}, {formatAge(61 * time.Second), "1m01s"},
		{printable("a\x1b\n\xff\u202eé"), `a\x1b\n\xff\u202eé`},
		{printable(strings.Repeat("x", 60000)), strings.Repeat("x", maxCellBytes) + "..."},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}

func wantOnlyText(t *testing.T, output string) {
	t.Helper()
	if !utf8.ValidString(output) || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
		t.Errorf("the output holds more than text: %q", output)
	}
}

func FuzzPeersTextStaysText(f *testing.F) {
	f.Add(hostileText)
	f.Add("exec-7")
	f.Fuzz(func(t *testing.T, text string) {
		status := must.Get(snapshot(gatewayWithText(text), "", Filter{}))
		table, plain := rendered(t, status.WriteText), rendered(t, must.Get(snapshot(gatewayWithText("x"), "", Filter{})).WriteText)
		wantOnlyText(t, table)
		if strings.Count(table, "\n") != strings.Count(plain, "\n") {
			t.Errorf("the text made lines of its own:\n%s", table)
		}
		encoded := rendered(t, status.WriteJSON)
		wantOnlyText(t, encoded)
		var decoded Status
		if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded.Connections[0].SNI != string([]rune(text)) {
			t.Errorf("the SNI did not survive JSON: %v\n%s", err, encoded)
		}
		_, _ = snapshot(gatewayWithText(text), "", Filter{Route: text, SNI: text, Peer: text, Backend: text}) // must not panic
	})
}

func BenchmarkStatusOf10000Connections(b *testing.B) {
	gateway := crowdedGateway(10000)
	for b.Loop() {
		_ = must.Get(snapshot(gateway, "", Filter{})).WriteText(io.Discard)
	}
}
