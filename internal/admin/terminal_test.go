package admin

import (
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func rendered[T any](t *testing.T, write func(io.Writer, *T) error, s *T) string {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out, s); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextIsAligned(t *testing.T) {
	gateway := sampleGateway()
	s := must.Get(ReadStatus(gateway, "1.2.3", Filter{}))
	s.PID = 42
	want := `Trouble: 1 of 2 backends is down (hop-a:27199); 1 peer is held; 1 node is failing. 1 link is transferring (203.0.113.7).

meshgate version 1.2.3, pid 42, 3 of 500 connections in use, 0 opening

Routes
  HOST               MODE         SOURCE  ACTIVE  HELD  TO BACKEND  TO PEER
  mesh.example.com   passthrough  flag         2     1     3.0 MiB    900 B
  relay.example.com  relay        file         1     0         0 B      0 B

Backends
  BACKEND      ROUTE              HEALTH  ACTIVE  ERROR
  hop-a:27199  mesh.example.com   down         1  connection refused
  hop-b:27199  relay.example.com  up           1  -

Nodes: 1 connected, 1 failing, 0 absent
  NODE         STATE      FOR  ADDRESS      LINKS  RECONNECTS  ACTIVITY  RTT  LOSS  LAST CAUSE  NOTE
  2001:db8::7  failing  1h00m  2001:db8::7      0           0  -           -     -  no_backend  held until a backend is up

  Fix for 2001:db8::7: ` + nodes.FixForRefusal(proxy.ReasonNoBackend) + `

Connections
  ID  PEER                 SNI                NODE       STATE  ACTIVITY    AGE           TO BACKEND  TO PEER  BACKEND      HOP SEES
  1   203.0.113.7:40001    Mesh.Example.com.  -          open   transfer  1d02h  3.0 MiB (2.0 KiB/s)    900 B  hop-a:27199  10.0.0.2:50001
  2   [2001:db8::7]:40002  mesh.example.com   -          held   -         1h00m                  0 B      0 B  -            -
  3   203.0.113.8:40003    relay.example.com  exec-東京  open   -         1h00m                  0 B      0 B  hop-b:27199  10.0.0.2:50003

Recent refusals
  no_route, 17 in all
    Fix: ` + s.Refusals[0].Fix + `
    LAST       TIMES  PEER               SNI
    1h00m ago      1  198.51.100.2:1002  mseh.example.com
    3h00m ago      1  198.51.100.3:1003  -
    15 earlier refusals are not listed, as only the latest sources are kept.

  denied, 4 in all
    Fix: ` + s.Refusals[1].Fix + `
    LAST       TIMES  PEER               SNI               DETAIL
    2h00m ago      1  198.51.100.1:1001  mesh.example.com  not in allow_from
    3 earlier refusals are not listed, as only the latest sources are kept.
`
	if got := rendered(t, WriteText, s); got != want || !strings.Contains(got, "Add a route for this name") || !strings.Contains(got, "to the route's allow_from") {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestATunnelsConnectionsAndRefusalsAreMarked(t *testing.T) {
	gateway := sampleGateway()
	gateway.Conns[0].Transport, gateway.Conns[0].Site = "quic", "east"
	gateway.Totals.Refusals[0].ConnInfo = gateway.Conns[0]
	s := must.Get(ReadStatus(gateway, "", Filter{}))
	if got := rendered(t, WriteText, s); strings.Count(got, "east (quic)") != 2 {
		t.Errorf("got\n%s", got)
	}
	if got := rendered(t, WriteJSON, s); strings.Count(got, `"site": "east"`) != 2 {
		t.Errorf("got\n%s", got)
	}
}

func TestEmptyListsAreArraysInJSON(t *testing.T) {
	got := rendered(t, WriteJSON, must.Get(ReadStatus(&fakeGateway{}, "", Filter{})))
	for _, key := range []string{"routes", "connections", "refusals"} {
		if !strings.Contains(got, `"`+key+`": []`) {
			t.Errorf("%s is not an empty array in %s", key, got)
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
	f.Add("") // An empty detail has no line.
	f.Fuzz(func(t *testing.T, text string) {
		s := must.Get(ReadStatus(gatewayWithText(text), "", Filter{}))
		table, plain := rendered(t, WriteText, s), rendered(t, WriteText, must.Get(ReadStatus(gatewayWithText("x"), "", Filter{})))
		wantOnlyText(t, table)
		if strings.Count(table, "\n") > strings.Count(plain, "\n") {
			t.Errorf("the text made lines of its own:\n%s", table)
		}
		var rows bytes.Buffer
		list := gatewayWithText(text).Nodes(gatewayWithText(text).Conns)
		list.Nodes[0].Note, list.Nodes[0].Fix, list.Nodes[0].Name = text, text, text
		must.Succeed(t, WriteNodes(&rows, &list))
		wantOnlyText(t, rows.String())
		encoded := rendered(t, WriteJSON, s)
		wantOnlyText(t, encoded)
		var decoded Status
		if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded.Connections[0].SNI != string([]rune(text)) {
			t.Errorf("the SNI did not survive JSON: %v\n%s", err, encoded)
		}
		_, _ = ReadStatus(gatewayWithText(text), "", Filter{Route: text, SNI: text, Peer: text, Backend: text}) // must not panic
	})
}

func BenchmarkStatusOf10000Connections(b *testing.B) {
	gateway := crowdedGateway(10000)
	for b.Loop() {
		_ = WriteText(io.Discard, must.Get(ReadStatus(gateway, "", Filter{})))
	}
}
