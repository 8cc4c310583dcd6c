package tunnel

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestTheTunnelFollowsANewSourcePort(t *testing.T) {
	r := newRig(t)
	peer, far := r.startSite(transportQUIC).connect()
	for range 6 {
		done := make(chan error)
		go func() { done <- exchange(peer, far, 256<<10) }()
		r.path.rebind()
		must.Succeed(t, <-done)
	}
	// An idle site has only its heartbeat to show the way.
	before := far.RemoteAddr().String()
	r.path.rebind()
	say(t, far, "wake up")
	expect(t, peer, "wake up")
	testkit.Eventually(t, "the new address", func() bool { return far.RemoteAddr().String() != before })
	r.log.wait(t, "tunnel moved")
}

func TestAnUploadOutlivesAnOutageThatEndsOnANewAddress(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC)
	peer, far := site.connect()
	tunnel, _, _ := site.uplink.state()
	testkit.Eventually(t, "the spare path", tunnel.spare.proven.Load)
	r.path.spoil(everything)
	done := make(chan error)
	go func() { done <- exchange(peer, far, 1<<20) }()
	testkit.Eventually(t, "the site to doubt its tunnel", func() bool { return !site.uplink.isUp() })
	r.path.rebind()
	r.path.spoil(nil)
	must.Succeed(t, <-done)

	peer.Close()
	far.Close()
	site.waitUp()
	testkit.Eventually(t, "any spare tunnel to close", func() bool { return r.gateway.roster.census().tunnels == 1 })
}

// The gateway's own probes are full packets, so until those pass again, only
// the answer to a PING among its ACKs can show it what it has lost.
func TestADownloadResumesAfterAnOutageWithoutTheGatewaysTimer(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC)
	peer, far := site.connect()
	r.path.spoil(everything)
	download := randomText(1 << 20)
	sent := make(chan error, 1)
	go func() {
		_, err := io.WriteString(far, download)
		sent <- err
	}()
	testkit.Eventually(t, "the site to doubt its tunnel", func() bool { return !site.uplink.isUp() })

	stats := far.duplex.(*stream).link.conn.ConnectionStats
	before := stats().PacketsLost
	r.path.spoil(func(size int) bool { return size > packetSize/2 })
	testkit.Eventually(t, "the gateway to see its loss", func() bool { return stats().PacketsLost > before })
	r.path.spoil(nil)
	expect(t, peer, download)
	must.Succeed(t, <-sent)
}

func TestTheSparePathsProbeMayReachAnotherReplica(t *testing.T) {
	r := newRig(t)
	r.path.mu.Lock()
	r.path.other = r.path.gateway
	r.path.mu.Unlock()
	r.startGateway()
	tunnel, err := r.dialBare(netip.MustParseAddrPort(r.path.address), "exec")
	must.Succeed(t, err)
	testkit.Eventually(t, "the probe", func() bool { return r.path.ports() == 2 })
	for range 50 {
		must.Succeed(t, tunnel.confirm(t.Context()))
	}
}

func TestTwoPercentLoss(t *testing.T) {
	r := newRig(t)
	r.path.spoil(oneIn(50))
	peer, far := r.startSite(transportQUIC).connect()
	must.Succeed(t, exchange(peer, far, 1<<20))
	if r.path.drops() == 0 {
		t.Error("the path lost nothing")
	}
}

func TestAPathWithMTU1280(t *testing.T) {
	r := newRig(t)
	r.path.spoil(overMTU1280)
	peer, far := r.startSite(transportQUIC).connect()
	must.Succeed(t, exchange(peer, far, 1<<20))
	if r.path.drops() != 0 {
		t.Errorf("%d packets were too large; a failover to such a path would stall", r.path.drops())
	}
}

func TestAutoFallsBackWhileUDPIsBlocked(t *testing.T) {
	r := newRig(t)
	r.listenTCP()
	r.path.spoil(everything)
	site := r.startSite(transportAuto)
	oldPeer, oldFar := site.connect()
	if oldFar.transport != transportTCP {
		t.Fatalf("arrived over %s", oldFar.transport)
	}
	site.journal.wait(t, "falling back to TCP")

	r.path.spoil(nil)
	testkit.Eventually(t, "a connection over QUIC", func() bool {
		_, far := site.waitUp().connect()
		return far.transport == transportQUIC
	})
	must.Succeed(t, exchange(oldPeer, oldFar, 1000))

	// The tunnel still looks healthy, and must not swallow this one.
	r.path.spoil(everything)
	if _, far := site.connect(); far.transport != transportTCP {
		t.Errorf("arrived over %s", far.transport)
	}
}

func TestAPeerIsHeldUntilTheGatewayIsUp(t *testing.T) {
	for _, transport := range []string{transportAuto, transportQUIC, transportTCP} {
		t.Run(transport, func(t *testing.T) {
			r := newRig(t)
			r.path.spoil(everything)
			site := r.startSite(transport)
			site.dial(hello)
			testkit.Eventually(t, "the peer to be held", func() bool {
				return site.peers.Load() == 1 && (transport == transportTCP || r.path.drops() > 12)
			})
			if r.path.spoil(nil); transport == transportTCP {
				r.listenTCP()
			}
			expect(t, r.accept(), hello)
		})
	}
}

func TestAPeerIsToldWhenTheGatewayStaysAway(t *testing.T) {
	r := newRig(t)
	r.path.spoil(everything)
	site := r.startSite(transportAuto)
	raw, proxied := site.dial(hello), site.dial("CONNECT mesh.test:443 HTTP/1.1\r\n\r\n")
	expectEnd(t, raw, string(alertRecord(alertInternalError)), nil)
	answer, err := io.ReadAll(proxied)
	must.Succeed(t, err)
	if text := string(answer); !strings.HasPrefix(text, "HTTP/1.1 502 ") || !strings.Contains(text, "UDP") || !strings.Contains(text, "refused") {
		t.Errorf("the answer is %q", text)
	}
}

func TestAnIdleSiteLearnsOfACrashFromAStatelessReset(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC)
	peer, _ := site.connect()
	// From the second heartbeat on, the site sends nothing larger.
	tunnel, _, _ := site.uplink.state()
	testkit.Eventually(t, "the tunnel to idle", func() bool {
		tunnel.beatMu.Lock()
		defer tunnel.beatMu.Unlock()
		return tunnel.ponged > 2
	})
	r.startGateway() // To the site, the first one is gone without a word.
	expectEnd(t, peer, "", syscall.ECONNRESET)
	site.journal.wait(t, "the gateway has restarted")
	peer, far := site.connect()
	must.Succeed(t, exchange(peer, far, 1000))
}

func TestASiteRedialsAGatewayThatCameBackWithAnotherKey(t *testing.T) {
	r := newRig(t)
	site := r.startSite(transportQUIC).waitUp()
	r.useCertificate(r.ca.Node("gateway", "127.0.0.1"))
	r.startGateway()
	testkit.Eventually(t, "a second tunnel", func() bool { return testutil.ToFloat64(site.metrics.tunnels) >= 2 })
	if strings.Contains(site.journal.String(), "tunnel closed") {
		t.Error("the site waited for the first tunnel to time out")
	}
}

func TestTheGatewaysNameIsLookedUpAgain(t *testing.T) {
	r := newRig(t)
	_, port, _ := net.SplitHostPort(r.path.address)
	site := r.newSite(transportQUIC, r.ca.Node("exec"), func(o *SiteOptions) { o.Gateway = "gateway.test:" + port })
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
	site.address = r.path.address
	expectEnd(t, site.start().dial(hello), string(alertRecord(alertInternalError)), nil)
	site.journal.wait(t, "leads back to --listen")
}

func TestAFailedSendCountsAsLoss(t *testing.T) {
	s := &socket{UDPConn: listenUDP(t, "127.0.0.1:0")}
	unreachable := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)} // Port 0 cannot be sent to.
	if _, _, err := s.WriteMsgUDP([]byte("packet"), nil, unreachable); err != nil || s.lastError.Load() == nil {
		t.Errorf("got %v, and kept %v", err, s.lastError.Load())
	}
	s.Close()
	if _, err := s.WriteTo([]byte("packet"), unreachable); err == nil {
		t.Error("a closed socket reports nothing")
	}
}

func TestSmallBuffersDrawOneWarning(t *testing.T) {
	conn := listenUDP(t, "127.0.0.1:0")
	defer conn.Close()
	if _, _, err := bufferSizes(conn); err != nil {
		t.Skipf("skipped: %v", err)
	}
	must.Succeed(t, conn.SetReadBuffer(64<<10))
	log, logger := newJournal(t)
	var check bufferCheck
	check.inspect(conn, logger)
	check.inspect(conn, logger)
	if text := log.String(); strings.Count(text, "level=WARN") != 1 || !strings.Contains(text, "sysctl -w") {
		t.Errorf("the log is %q", text)
	}
}
