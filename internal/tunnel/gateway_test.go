package tunnel

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/pki"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func TestUntrustedCertificatesAreRefusedAndExplained(t *testing.T) {
	other := testkit.NewCA(t, "other")
	for name, c := range map[string]struct {
		leaf                  func(mesh *testkit.CA) *pki.Leaf
		serverName            string
		siteSays, gatewaySays string
	}{
		"site from another CA": {
			leaf:     func(mesh *testkit.CA) *pki.Leaf { return other.Node("stranger").Trusting(mesh.CA) },
			siteSays: "refused this end's certificate", gatewaySays: `site=stranger detail="the other end's certificate is not trusted`,
		},
		"site expired": {
			leaf: func(mesh *testkit.CA) *pki.Leaf {
				return mesh.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: time.Now().Add(-time.Hour)})
			},
			siteSays: "expired", gatewaySays: "expired",
		},
		"gateway from another CA": {
			leaf:     func(mesh *testkit.CA) *pki.Leaf { return mesh.Node("exec").Trusting(other.CA) },
			siteSays: "unknown authority", gatewaySays: "reason=bad_certificate",
		},
		"gateway under another name": {
			leaf: func(mesh *testkit.CA) *pki.Leaf { return mesh.Node("exec") }, serverName: "elsewhere.test",
			siteSays: "--server-name", gatewaySays: "reason=bad_certificate",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.listenTCP()
			site := r.newSite(transportAuto, c.leaf(r.ca), func(o *SiteOptions) { o.ServerName = c.serverName }).start()
			site.journal.wait(t, c.siteSays)
			r.log.wait(t, c.gatewaySays)
			expectEnd(t, site.dial(hello), string(alertRecord(alertInternalError)), nil)
			if len(r.arrivals) != 0 {
				t.Error("the peer got through")
			}
		})
	}
}

func TestTheHistoryCountsEveryRefusalAndKeepsTheLatest(t *testing.T) {
	var history refusalHistory
	peer := net.UDPAddrFromAddrPort(netip.MustParseAddrPort("127.0.0.1:1"))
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

func TestAGatewayMayBeNamedByItsNodeID(t *testing.T) {
	r := newRig(t)
	r.reload(r.ca.Issue(pki.Request{NodeIDs: []string{"hop-1"}}))
	r.newSite(transportQUIC, r.ca.Node("exec"), func(o *SiteOptions) { o.ServerName = "hop-1" }).start().waitUp()
}

func TestASiteWhoseCAIsDroppedKeepsItsLinksAndGetsNoMore(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC)
	peer, far := site.connect()
	r.reload(r.ca.Node("gateway", "127.0.0.1").Trusting(testkit.NewCA(t, "next").CA))
	expectEnd(t, site.dial(hello), string(alertRecord(alertInternalError)), nil)
	r.log.wait(t, "no longer trusted")
	must.Succeed(t, exchange(peer, far, 1000))
}

// dialBare opens a tunnel with no Site to manage it.
func (r *rig) dialBare(gateway netip.AddrPort, node string) (*outbound, error) {
	files := testkit.CertFiles(r.t, r.ca.Node(node))
	loaded, err := loadCredentials(r.store, files.Cert, files.Key, files.CA)
	must.Succeed(r.t, err)
	tunnel, err := dialTunnel(r.t.Context(), gateway, loaded.siteTLS("gateway"), &quota{}, func() {})
	if err == nil {
		r.t.Cleanup(func() { tunnel.close(); <-tunnel.ended })
	}
	return tunnel, err
}

func TestLimitsHoldAcrossASitesTunnels(t *testing.T) {
	r := newLoneRig(t)
	var last *outbound
	for range maxTunnelsPerSite {
		var err error
		last, err = r.dialBare(r.direct(), "exec")
		must.Succeed(t, err)
		for range maxStreamsPerSite / maxTunnelsPerSite {
			raw, err := last.conn.OpenStream()
			must.Succeed(t, err)
			say(t, raw, hello)
		}
	}
	if _, err := r.dialBare(r.direct(), "exec"); err == nil || !strings.Contains(describe(err), "limit of 4 tunnels") {
		t.Errorf("one tunnel too many: %v", err)
	}
	testkit.Eventually(t, "the streams", func() bool { return len(r.arrivals) == maxStreamsPerSite })
	extra, err := last.openStream()
	must.Succeed(t, err)
	say(t, extra, hello)
	expectEnd(t, extra, string(alertRecord(alertInternalError)), nil)
	r.log.wait(t, "limit of 2048")

	// Another site is not affected.
	neighbour, err := r.dialBare(r.direct(), "neighbour")
	must.Succeed(t, err)
	admitted, err := neighbour.openStream()
	must.Succeed(t, err)
	say(t, admitted, hello)
	testkit.Eventually(t, "the neighbour's stream", func() bool { return len(r.arrivals) == maxStreamsPerSite+1 })
	for range len(r.arrivals) {
		r.accept().Close()
	}
	neighbour.close()
}

func TestASilentTunnelGivesWayToANewOne(t *testing.T) {
	r := roster{}
	r.open()
	silent := &inbound{site: "exec", started: time.Now().Add(-2 * staleAfter)}
	r.sites["exec"] = &rosterEntry{tunnels: []*inbound{silent}}
	for range maxTunnelsPerSite - 1 {
		r.sites["exec"].tunnels = append(r.sites["exec"].tunnels, &inbound{started: time.Now().Add(time.Hour)})
	}
	rig := newRig(t)
	tunnel, err := rig.dialBare(rig.direct(), "exec")
	must.Succeed(t, err)
	if stale, err := r.join(&inbound{site: "exec"}, tunnel.conn, tunnel.control); stale != silent || err != nil {
		t.Errorf("got %p, %v; want %p", stale, err, silent)
	}
}

func TestSourcesMustProveThemselvesUnderLoad(t *testing.T) {
	r := newRig(t)
	for range calmHandshakes {
		_, err := r.gateway.gate.enter(r.socket.LocalAddr(), false)
		must.Succeed(t, err)
	}
	_, err := r.dialBare(r.direct(), "exec")
	must.Succeed(t, err)
	if testutil.ToFloat64(r.gateway.metrics.retries) == 0 {
		t.Error("no Retry was sent")
	}
}

func TestTheGateBoundsEachSourceAndTheWhole(t *testing.T) {
	g := newGate()
	enter := func(last byte) (func(), error) {
		return g.enter(net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, last}), 1)), true)
	}
	var leave func()
	for source := range byte(maxHandshakes / maxHandshakesPerSource) {
		for range maxHandshakesPerSource {
			var err error
			leave, err = enter(source)
			must.Succeed(t, err)
		}
		if _, err := enter(source); err == nil {
			t.Fatal("one source passed its limit")
		}
	}
	if _, err := enter(200); err == nil {
		t.Fatal("the gate passed its limit")
	}
	leave()
	leave()
	if _, err := enter(200); err != nil || g.pending != maxHandshakes {
		t.Errorf("after one left: %v, with %d pending", err, g.pending)
	}
}

func TestOnlyTheTunnelsProtocolIsSpokenAndNeverResumed(t *testing.T) {
	r := newRig(t)
	client := r.ca.Node("exec").ClientConfig("127.0.0.1")
	client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	dial := func(protocol string) (*quic.Conn, error) {
		client.NextProtos = []string{protocol}
		return quic.DialAddrEarly(context.Background(), r.socket.LocalAddr().String(), client, nil)
	}
	if _, err := dial("h3"); err == nil || !strings.Contains(describe(err), "does not speak") {
		t.Errorf("with another ALPN: %v", err)
	}
	for range 2 {
		conn, err := dial(alpn)
		must.Succeed(t, err)
		control, err := conn.OpenStreamSync(t.Context())
		must.Succeed(t, err)
		// A kind from a later version is skipped.
		say(t, control, string(message{kind: kindPing, value: 7}.appendTo(message{kind: 200}.appendTo(nil))))
		expect(t, control, string(message{kind: kindPong, value: 7}.appendTo(nil)))
		if state := conn.ConnectionState(); state.Used0RTT || state.TLS.DidResume {
			t.Error("the session was resumed")
		}
		must.Succeed(t, control.Close())
		_, err = io.ReadAll(control)
		if closed, ok := errors.AsType[*quic.ApplicationError](err); !ok || closed.ErrorCode != codeProtocolError {
			t.Errorf("after the control stream ended: %v", err)
		}
	}
}
