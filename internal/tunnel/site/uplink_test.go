package site

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestTheTunnelFollowsANewSourcePort(t *testing.T) {
	r := newRig(t)
	peer, far := r.startSite(carrier.QUIC).connect()
	for range 6 {
		done := make(chan error)
		go func() { done <- exchange(peer, far, 256<<10) }()
		r.path.Rebind()
		must.Succeed(t, <-done)
	}
	// An idle site has only its heartbeat to show the way.
	before := far.link.Origin().Peer
	r.path.Rebind()
	say(t, far, "wake up")
	expect(t, peer, "wake up")
	testkit.Eventually(t, "the new address", func() bool { return far.link.Origin().Peer != before })
	r.log.wait(t, "tunnel moved")
}

func TestAnUploadOutlivesAnOutageThatEndsOnANewAddress(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	r.path.Spoil(udppath.Everything)
	done := make(chan error)
	go func() { done <- exchange(peer, far, 1<<20) }()
	testkit.Eventually(t, "the site to suspect its tunnel", func() bool { return site.uplink.current() == nil })
	r.path.Rebind()
	r.path.Spoil(nil)
	must.Succeed(t, <-done)

	peer.Close()
	far.Close()
	site.waitUp()
	testkit.Eventually(t, "any spare tunnel to close", func() bool { return r.gauge("connections_active") == 1 })
}

func TestTwoPercentLoss(t *testing.T) {
	r := newRig(t)
	r.path.Spoil(udppath.OneIn(50))
	peer, far := r.startSite(carrier.QUIC).connect()
	must.Succeed(t, exchange(peer, far, 1<<20))
	if r.path.Drops() == 0 {
		t.Error("the path lost nothing")
	}
}

func TestAPathWithMTU1280(t *testing.T) {
	r := newRig(t)
	r.path.Spoil(udppath.OverMTU1280)
	peer, far := r.startSite(carrier.QUIC).connect()
	must.Succeed(t, exchange(peer, far, 1<<20))
	if r.path.Drops() != 0 {
		t.Errorf("%d packets were too large; a failover to such a path would stall", r.path.Drops())
	}
}

func TestAutoFallsBackToPassthroughWhileNoTunnelAnswers(t *testing.T) {
	testkit.Slow(t)
	r := newRig(t)
	r.serving.Store(nil)
	r.listenTCP()
	r.path.Spoil(udppath.Everything)
	site := r.startSite(transportAuto)
	oldPeer, oldFar := site.connect()
	if oldFar.transport != transportTCP {
		t.Fatalf("arrived over %s", oldFar.transport)
	}
	site.journal.wait(t, "falling back to TCP")

	r.path.Spoil(nil)
	testkit.Eventually(t, "a connection over QUIC", func() bool {
		_, far := site.waitUp().connect()
		return far.transport == carrier.QUIC
	})
	must.Succeed(t, exchange(oldPeer, oldFar, 1000))

	// The tunnel still looks healthy, and must not swallow this one.
	r.path.Spoil(udppath.Everything)
	if _, far := site.connect(); far.transport != transportTCP {
		t.Errorf("arrived over %s", far.transport)
	}
}

func TestAPeerIsHeldUntilTheGatewayIsUp(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{transportAuto, carrier.QUIC, carrier.TLS, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.path.Spoil(udppath.Everything)
			site := r.startSite(transport)
			overTCP := transport == transportTCP || transport == carrier.TLS
			site.dial(hello)
			testkit.Eventually(t, "the peer to be held", func() bool {
				return site.Stats().Admitted == 1 && (overTCP || r.path.Drops() > 12)
			})
			if r.path.Spoil(nil); overTCP {
				r.listenTCP()
			}
			expect(t, r.accept(), hello)
		})
	}
}

func TestAPeerIsToldWhenTheGatewayStaysAway(t *testing.T) {
	r := newRig(t)
	r.path.Spoil(udppath.Everything)
	site := r.newSite(transportAuto, r.ca.Node("exec"))
	site.hold = 2 * time.Second
	site.start()
	raw, proxied := site.dial(hello), site.dial("CONNECT mesh.test:443 HTTP/1.1\r\n\r\n")
	expectEnd(t, raw, string(tlsutil.AlertInternalError.Record()), nil)
	answer, err := io.ReadAll(proxied)
	must.Succeed(t, err)
	if text := string(answer); !strings.HasPrefix(text, "HTTP/1.1 502 ") || !strings.Contains(text, "UDP") || !strings.Contains(text, "refused") {
		t.Errorf("the answer is %q", text)
	}
}

func TestAnIdleSiteLearnsOfACrashFromAStatelessReset(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, _ := site.connect()
	r.startGateway() // To the site, the first one is gone without a word.
	expectEnd(t, peer, "", syscall.ECONNRESET)
	site.journal.wait(t, "the gateway has restarted")
	peer, far := site.connect()
	must.Succeed(t, exchange(peer, far, 1000))
}

func TestASiteRedialsAGatewayThatCameBackWithAnotherKey(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	site.connect()
	r.useCertificate(r.ca.Node("gateway", "127.0.0.1"))
	r.startGateway()
	testkit.Eventually(t, "a second tunnel", func() bool { return testutil.ToFloat64(site.metrics.tunnels) >= 2 })
	if strings.Contains(site.journal.String(), "tunnel closed") {
		t.Error("the site waited for the first tunnel to time out")
	}
}

func TestTheGatewaysNameIsLookedUpAgain(t *testing.T) {
	r := newRig(t)
	_, port, _ := net.SplitHostPort(r.path.Address)
	site := r.newSite(carrier.QUIC, r.ca.Node("exec"), func(o *Options) { o.Gateway = "gateway.test:" + port })
	var moved atomic.Bool
	site.uplink.lookup = func(context.Context, string, string) ([]netip.Addr, error) {
		addresses := []netip.Addr{netip.IPv6Loopback()} // Nothing listens there.
		if moved.Load() {
			addresses = append(addresses, netip.MustParseAddr("127.0.0.1"))
		}
		moved.Store(true)
		return addresses, nil
	}
	site.start().waitUp()
}

func TestASiteDoesNotDialItself(t *testing.T) {
	r := newRig(t)
	site := r.newSite(transportTCP, r.ca.Node("exec"))
	site.address = r.path.Address
	expectEnd(t, site.start().dial(hello), string(tlsutil.AlertInternalError.Record()), nil)
	site.journal.wait(t, "leads back to --listen")
}

func TestADownloadOutlivesAnOutage(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	download := randomText(4 << 20)
	go func() { _, _ = io.WriteString(far, download) }()
	expect(t, peer, download[:1<<20])
	r.path.Spoil(udppath.Everything)
	testkit.Eventually(t, "the site to suspect its tunnel", func() bool { return site.uplink.current() == nil })
	r.path.Spoil(nil)
	expect(t, peer, download[1<<20:])
}
