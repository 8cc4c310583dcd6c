package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestCapturedHellosReachTheBackendUnchanged(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		named, unnamed := newHop(t), newHop(t)
		g.apply(routeTo(meshName, named.addr), routeTo("203.0.113.7", unnamed.addr))
		files, _ := filepath.Glob("../tlsutil/testdata/hellos/*.bin")
		if len(files) == 0 {
			t.Fatal("there are no captures")
		}
		for _, file := range files {
			captured, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			send(t, g.dial(), captured)
			if strings.Contains(file, "nosni") {
				expect(t, unnamed.accept(), captured)
			} else {
				expect(t, named.accept(), captured)
			}
		}
	})
}

// inRecords splits a hello's handshake bytes into records of the given size.
func inRecords(hello []byte, size int) (records []byte) {
	var message []byte
	for len(hello) > 0 {
		end := 5 + int(hello[3])<<8 + int(hello[4])
		message, hello = append(message, hello[5:end]...), hello[end:]
	}
	for part := range slices.Chunk(message, size) {
		records = append(append(records, 22, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return records
}

func paddedHello(size int) []byte {
	return clienthello.For(&tls.Config{ServerName: meshName, NextProtos: slices.Repeat([]string{strings.Repeat("p", 255)}, size/256)})
}

func TestHelloInPieces(t *testing.T) {
	whole := hello(meshName)
	cases := map[string]struct {
		hello   []byte
		segment int
		pause   time.Duration
	}{
		"a byte at a time":          {whole, 1, 0},
		"two segments with a pause": {whole, len(whole)/2 + 1, brief},
		"three records":             {inRecords(whole, len(whole)/3+1), 1 << 20, 0},
		"one byte in each record":   {inRecords(whole, 1), 700, 0},
		"5 KiB":                     {paddedHello(5 << 10), 1400, time.Millisecond},
		"16 KiB":                    {paddedHello(16 << 10), 1400, time.Millisecond},
		"62 KiB in small records":   {inRecords(paddedHello(60<<10), 4), 1 << 20, 0},
		"with early data behind it": {append(slices.Clone(whole), bytes.Repeat([]byte{23}, 200<<10)...), 1 << 20, 0},
	}
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		for name, c := range cases {
			t.Log(name)
			peer, sent := g.dial(), make(chan struct{})
			go func() {
				defer close(sent)
				for segment := range slices.Chunk(c.hello, c.segment) {
					_, _ = peer.Write(segment)
					time.Sleep(c.pause)
				}
			}()
			backend := h.accept()
			expect(t, backend, c.hello)
			<-sent
			converse(t, peer, backend)
		}
	})
}

func TestRouting(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		hops := map[string]*hop{}
		var routes []proxy.Route
		for _, host := range []string{"MESH.Example.com.", "*.example.com", "*.eu.example.com", "bücher.example", "203.0.113.7", "*"} {
			hops[host] = newHop(t)
			routes = append(routes, routeTo(host, hops[host].addr))
		}
		g.apply(routes...)
		for name, host := range map[string]string{
			"mesh.example.com":      "MESH.Example.com.",
			"Mesh.EXAMPLE.com":      "MESH.Example.com.",
			"a.b.example.com":       "*.example.com",
			"eu.example.com":        "*.example.com",
			"mesh.eu.example.com":   "*.eu.example.com",
			"xn--bcher-kva.example": "bücher.example",
			"":                      "203.0.113.7",
			"example.com":           "*",
		} {
			g.link(name, hops[host])
		}
	})
}

func TestTheDialledAddressPicksAmongIPRoutes(t *testing.T) {
	if probe, err := net.Listen("tcp", "[::1]:0"); err != nil {
		t.Skip("there is no IPv6 loopback")
	} else {
		probe.Close()
	}
	onBothEngines(t, func(t *testing.T, g *gateway) {
		four, six := newHop(t), hopAt(t, "[::1]:0")
		g.config.Listeners = append(g.config.Listeners, proxy.Listener{Address: "[::1]:0"})
		g.apply(routeTo("127.0.0.1", four.addr), routeTo("[::1]", six.addr))
		g.link("", four)
		send(t, dial(t, g.Addrs()[1].String()), hello(""))
		expect(t, six.accept(), hello(""))

		g.apply(routeTo("203.0.113.7", four.addr), routeTo("203.0.113.8", four.addr))
		expectAlert(t, g.greet(""), tlsutil.AlertUnrecognizedName)
		g.closed(proxy.ReasonNoRoute).expect(t, "detail", "no name", "127.0.0.1")
	})
}

func TestARealClientLearnsWhyItWasRefused(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.BackendWait = 0
		g.apply(routeTo("empty.example.com"), proxy.Route{Host: "closed.example.com", AllowFrom: prefixes("203.0.113.0/24")})
		for _, c := range []struct {
			name, alert string
			reason      proxy.Reason
		}{
			{"other.example.com", "unrecognized name", proxy.ReasonNoRoute},
			{"closed.example.com", "access denied", proxy.ReasonDenied},
			{"empty.example.com", "internal error", proxy.ReasonNoBackend},
		} {
			err := tls.Client(g.dial(), &tls.Config{ServerName: c.name}).Handshake()
			if err == nil || !strings.Contains(err.Error(), c.alert) {
				t.Errorf("%s: the handshake gave %v, want %q", c.name, err, c.alert)
			}
			line := g.closed(c.reason)
			line.expect(t, "sni", c.name)
			line.expect(t, "level", "WARN")
		}
		if refusals := g.Stats().Refusals; len(refusals) != 3 || refusals[0].CloseError.Reason != proxy.ReasonNoBackend {
			t.Errorf("the recent refusals are %+v", refusals)
		}
	})
}

func TestPlainHTTPGetsAHint(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.serve()
		peer := g.dial()
		for _, part := range []string{"P", "OST / HTTP/1.1\r\n", "Host: mesh\r\nContent-Length: 2\r\n\r\n", "{}"} {
			_, _ = peer.Write([]byte(part)) // The last parts come after the refusal.
			time.Sleep(5 * time.Millisecond)
		}
		response, err := http.ReadResponse(bufio.NewReader(peer), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), "wss://") || bytes.Count(body, []byte("\n")) != 1 {
			t.Errorf("got %s %q", response.Status, body)
		}
		g.closed(proxy.ReasonNotTLS)
	})
}

func TestBadOpenings(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sent   string
		reason proxy.Reason
		detail string
	}{
		"SSH":               {"SSH-2.0-OpenSSH\r\n", proxy.ReasonNotTLS, "not a TLS"},
		"an oversize hello": {"\x16\x03\x01\x40\x00\x01\x01\x00\x01", proxy.ReasonBadHello, "64 KiB"},
		"a ServerHello":     {"\x16\x03\x01\x00\x04\x02\x00\x00\x00", proxy.ReasonBadHello, "not a ClientHello"},
		"untrusted PROXY":   {"PROXY TCP4 203.0.113.9 203.0.113.1 1 443\r\n", proxy.ReasonBadProxyHeader, "accept_proxy_from"},
	} {
		t.Run(name, func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, g *gateway) {
				g.serve()
				peer := g.dial()
				send(t, peer, []byte(c.sent))
				g.closed(c.reason).expect(t, "detail", c.detail)
				if _, err := io.ReadAll(peer); err != nil {
					t.Error(err)
				}
			})
		})
	}
}

func TestProbesAreCountedAndLoggedOnlyAtDebug(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.serve()
		closing, resetting, cut := g.dial(), g.dial(), g.dial()
		g.waitConnections(3)
		send(t, cut, hello(meshName)[:20])
		closing.Close()
		reset(resetting)
		cut.Close()
		g.waitConnections(0)
		if counts := g.Stats().Unrouted; counts[proxy.ReasonProbe] != 2 || counts[proxy.ReasonBadHello] != 1 {
			t.Errorf("the counts are %v", counts)
		}
		g.closed(proxy.ReasonProbe).expect(t, "level", "DEBUG")
	})
}

func TestHelloTimeoutEndsOnlyUnfinishedHellos(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		g.config.Timeouts.Hello = brief
		g.apply(g.config.Routes...)
		peer := g.greetInTime(meshName)
		backend := h.acceptHello(meshName)
		dripping := g.dial()
		for i := 0; len(g.log.find("connection closed", "peer", dripping.LocalAddr().String())) == 0; i++ {
			_, _ = dripping.Write(hello(meshName)[i : i+1])
			time.Sleep(50 * time.Millisecond)
		}
		g.log.find("connection closed", "peer", dripping.LocalAddr().String())[0].expect(t, "reason", "hello_timeout")
		expectEnd(t, dripping)
		converse(t, peer, backend)
	})
}

func TestAFloodOfRefusalsIsSummarised(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		const flood = 400
		g.serve()
		for range flood {
			peer := g.greet("other.example.com")
			expectAlert(t, peer, tlsutil.AlertUnrecognizedName)
			peer.Close()
		}
		g.Close()
		logged, unlogged := len(g.log.find("connection closed", "reason", "no_route")), 0
		for _, line := range g.log.find("refusals not logged", "reason", "no_route") {
			n, _ := strconv.Atoi(line["count"])
			unlogged += n
		}
		if logged > flood/2 || logged+unlogged != flood || g.Stats().Unrouted[proxy.ReasonNoRoute] != flood {
			t.Errorf("%d were logged and %d summarised, of %d", logged, unlogged, flood)
		}
	})
}
