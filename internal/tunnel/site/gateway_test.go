package site

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
	"github.com/meshgate/meshgate/tlsutil"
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
		for _, transport := range []string{transportAuto, carrier.TLS} {
			t.Run(name+" over "+transport, func(t *testing.T) {
				r := newRig(t)
				r.listenTCP()
				site := r.newSite(transport, c.leaf(r.ca), func(o *Options) { o.ServerName = c.serverName }).start()
				site.journal.wait(t, c.siteSays)
				r.log.wait(t, c.gatewaySays)
				expectEnd(t, site.dial(hello), string(tlsutil.AlertInternalError.Record()), nil)
				if len(r.arrivals) != 0 {
					t.Error("the peer got through")
				}
			})
		}
	}
}

func TestAGatewayMayBeNamedByItsNodeID(t *testing.T) {
	r := newRig(t)
	r.reload(r.ca.Issue(pki.Request{NodeIDs: []string{"hop-1"}}))
	r.newSite(carrier.QUIC, r.ca.Node("exec"), func(o *Options) { o.ServerName = "hop-1" }).start().waitUp()
}

func TestASiteWhoseCAIsDroppedKeepsItsLinksAndGetsNoMore(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	r.reload(r.ca.Node("gateway", "127.0.0.1").Trusting(testkit.NewCA(t, "next").CA))
	expectEnd(t, site.dial(hello), string(tlsutil.AlertInternalError.Record()), nil)
	r.log.wait(t, "no longer trusted")
	must.Succeed(t, exchange(peer, far, 1000))
}

// dialBare opens a tunnel with no Site to manage it.
func (r *rig) dialBare(gateway netip.AddrPort, node string) (*carrier.Outbound, error) {
	files := testkit.CertFiles(r.t, r.ca.Node(node))
	loaded, err := r.store.Credentials(files.Cert, files.Key, files.CA)
	must.Succeed(r.t, err)
	dialled, err := carrier.DialQUIC(r.t.Context(), gateway, carrier.DialOptions{
		Credentials: loaded, ServerName: "gateway", OnChange: func() {}, Log: r.logger,
	})
	if err == nil {
		r.t.Cleanup(dialled.Discard)
	}
	return dialled, err
}

func openLink(t *testing.T, over *carrier.Outbound, want resume.Answer) {
	t.Helper()
	if _, answer := ask(t, over, resume.Request{Open: true, ID: resume.NewID(), Epoch: 1}); answer != want {
		t.Fatalf("got %q, want %q", answer, want)
	}
}

func TestLimitsHoldAcrossASitesTunnels(t *testing.T) {
	r := newLoneRig(t)
	const maxTunnelsPerSite = 4
	var last *carrier.Outbound
	for range maxTunnelsPerSite {
		last = must.Get(r.dialBare(r.direct(), "exec"))
		for range tunnel.MaxStreams / maxTunnelsPerSite {
			openLink(t, last, resume.Accepted)
		}
	}
	if _, err := r.dialBare(r.direct(), "exec"); err == nil || !strings.Contains(carrier.Describe(err), "limit of 4 tunnels") {
		t.Errorf("one tunnel too many: %v", err)
	}
	openLink(t, last, resume.Full)
	r.log.wait(t, "limit of 2048")

	// Another site is not affected.
	openLink(t, must.Get(r.dialBare(r.direct(), "neighbour")), resume.Accepted)
	for range tunnel.MaxStreams + 1 {
		r.accept().Close()
	}
}

func TestRetiredTunnelsKeepTheirLinksAndLeaveRoomForMore(t *testing.T) {
	r := newRig(t)
	for range 6 {
		old := must.Get(r.dialBare(r.direct(), "exec"))
		openLink(t, old, resume.Accepted)
		old.Retire()
		r.accept()
	}
	if got := [3]float64{r.gauge("connections_active"), r.gauge("streams_active"), r.gauge("links_waiting")}; got != [3]float64{6, 6, 0} {
		t.Errorf("the gateway counts %v", got)
	}
}
