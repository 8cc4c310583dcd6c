package site

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
	"github.com/meshgate/meshgate/tlsutil"
)

func through(gateway string) func(*Options) { return func(o *Options) { o.Gateway = gateway } }

func (r *rig) siteThrough(m *middle) *testSite {
	return r.newSite(carrier.TLS, r.ca.Node("exec"), through(m.address)).start()
}

// during runs an event while bytes move both ways, and waits for the link to resume.
func during(t *testing.T, peer net.Conn, far arrival, event func()) {
	t.Helper()
	before, done := far.link.Origin().Resumes, make(chan error)
	deadline := time.Now().Add(testkit.Patience)
	must.Succeed(t, errors.Join(peer.SetDeadline(deadline), far.SetDeadline(deadline)))
	go func() { done <- exchange(peer, far, 512<<10) }()
	event()
	must.Succeed(t, <-done)
	testkit.Eventually(t, "the link to resume", func() bool { return far.link.Origin().Resumes > before })
}

func TestALinkOutlivesResetAndSilentCarriers(t *testing.T) {
	r := newRig(t)
	m := r.newMiddle()
	peer, far := r.siteThrough(m).connect()
	for range 10 {
		during(t, peer, far, m.reset)
	}
	during(t, peer, far, m.forget)
}

func TestTunnelsThatOnlyTheSiteHasLostDoNotKeepItOut(t *testing.T) {
	r := newRig(t)
	m := r.newMiddle()
	peer, far := r.siteThrough(m).connect()
	for range 8 {
		during(t, peer, far, m.resetSiteOnly)
	}
	if refused := r.counter("handshakes_total", "over_limit"); refused > 0 {
		t.Errorf("%v tunnels were refused", refused)
	}
}

func TestAPeerIsHeldForLongerThanTheResumeTimeout(t *testing.T) {
	r := newRig(t)
	r.path.Spoil(udppath.Everything)
	site := r.newSite(carrier.QUIC, r.ca.Node("exec"))
	site.uplink.resume.Store(int64(time.Millisecond))
	site.start().dial(hello)
	testkit.Eventually(t, "the peer to be held", func() bool { return site.Stats().Routes[0].Held == 1 && r.path.Drops() > 4 })
	r.path.Spoil(nil)
	expect(t, r.accept(), hello)
}

func TestEndingsCrossACut(t *testing.T) {
	r := newRig(t)
	m := r.newMiddle()
	site := r.siteThrough(m)
	halfPeer, halfFar := site.connect()
	resetPeer, resetFar := site.connect()
	m.forget()
	say(t, halfPeer, "question")
	must.Succeed(t, halfPeer.CloseWrite())
	say(t, resetFar, "last words")
	must.Succeed(t, errors.Join(resetFar.SetLinger(0), resetFar.Close()))
	m.reset()

	expectEnd(t, halfFar, "question", nil)
	m.reset()
	say(t, halfFar, "answer")
	halfFar.Close()
	expectEnd(t, halfPeer, "answer", nil)
	expectEnd(t, resetPeer, "last words", syscall.ECONNRESET)
	site.waitIdle()
	testkit.Eventually(t, "the gateway to let go", func() bool { return r.gauge("streams_active") == 0 })
}

func TestASilentPeerIsLetGoOnceTheGatewayHasClosed(t *testing.T) {
	r := newRig(t)
	r.settings.Proxy.Timeouts.HalfClose = 100 * time.Millisecond
	r.reload(r.ca.Node("gateway", "127.0.0.1"))
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	say(t, far, "goodbye")
	far.Close()
	site.waitIdle()
	expectEnd(t, peer, "goodbye", nil)
}

func TestAGatewayThatStopsTellsTheSiteOfTheLinksThatItCuts(t *testing.T) {
	r := newRig(t)
	r.settings.Resume = time.Hour
	r.reload(r.ca.Node("gateway", "127.0.0.1"))
	peer, far := r.startSite(carrier.QUIC).connect()
	say(t, far, "goodbye")
	expect(t, peer, "goodbye")
	must.Succeed(t, r.gateway.Close())
	expectEnd(t, peer, "", syscall.ECONNRESET)
}

// At this rate one TLS record takes longer than the silence that counts as death.
func TestASlowCarrierIsNotTakenForDead(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	for name, upload := range map[string]bool{"upload": true, "download": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			m := r.newMiddle()
			site := r.siteThrough(m)
			peer, far := site.connect()
			m.chunk.Store(256)
			m.pause.Store(int64(70 * time.Millisecond))
			from, to := net.Conn(peer), net.Conn(far)
			if !upload {
				from, to = to, from
			}
			for _, text := range []string{"wake the copier", randomText(20 << 10)} {
				say(t, from, text)
				expect(t, to, text)
			}
			if resumes := far.link.Origin().Resumes; resumes != 0 || testutil.ToFloat64(site.metrics.tunnels) != 1 {
				t.Errorf("the link resumed %d times, in %v tunnels", resumes, testutil.ToFloat64(site.metrics.tunnels))
			}
		})
	}
}

func TestAutoTriesTLSFirstAndStaysOnACarrierThatWorks(t *testing.T) {
	r := newRig(t)
	r.listenTCP()
	site := r.startSite(transportAuto)
	peer, far := site.connect()
	cut := func(want string) {
		t.Helper()
		during(t, peer, far, func() { site.uplink.current().Close(carrier.CodeClosed, "") })
		if got := far.link.Origin().Transport; got != want {
			t.Fatalf("the link is on %s, not %s", got, want)
		}
	}
	cut(carrier.TLS)
	g := r.serving.Swap(nil)
	cut(carrier.QUIC)

	r.serving.Store(g)
	resumes, tunnels := far.link.Origin().Resumes, testutil.ToFloat64(site.metrics.tunnels)
	time.Sleep(2 * urgentRedial)
	if far.link.Origin().Resumes != resumes || testutil.ToFloat64(site.metrics.tunnels) != tunnels {
		t.Error("the site left a carrier that works")
	}
}

func TestAutoTakesTLSEvenIfQUICAnswersFirst(t *testing.T) {
	r := newRig(t)
	gateway := r.listenTCPOn("127.0.0.1:0")
	// Until QUIC has opened, TCP leads nowhere.
	newMiddleOn(t, r.path.Address, func(net.Conn) string {
		if r.counter("handshakes_total", "accepted") == 0 {
			return ""
		}
		return gateway
	})
	if _, far := r.startSite(transportAuto).connect(); far.transport != carrier.TLS {
		t.Errorf("the link is on %s", far.transport)
	}
}

func TestAutoTakesQUICWhereOnlyUDPLeadsToTheTunnel(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T, *rig){
		"TCP is refused": func(*testing.T, *rig) {},
		"TCP leads to the hop": func(_ *testing.T, r *rig) {
			r.serving.Store(nil)
			r.listenTCP()
		},
		"TCP is never answered": func(t *testing.T, r *rig) {
			listener := must.Get(net.Listen("tcp", r.path.Address))
			t.Cleanup(func() { listener.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			prepare(t, r)
			site := r.startSite(transportAuto)
			peer, far := site.connect()
			during(t, peer, far, func() { site.uplink.current().Close(carrier.CodeClosed, "") })
			if got := far.link.Origin().Transport; got != carrier.QUIC {
				t.Errorf("the link is on %s", got)
			}
		})
	}
}

func TestALinkIsFoundAmongSeveralGateways(t *testing.T) {
	r := newRig(t)
	holder := r.newMiddle()
	other := newLoneRig(t)
	other.ca = r.ca
	other.reload(r.ca.Node("gateway", "127.0.0.1"))
	list := strings.Join([]string{testkit.FreeAddr(t), holder.address, other.listenTCPOn("127.0.0.1:0")}, ",")
	other.refusing.Store(true) // So that the link begins at the holder.
	site := r.newSite(carrier.TLS, r.ca.Node("exec"), through(list)).start()
	peer, far := site.connect()

	g := r.serving.Swap(nil)
	during(t, peer, far, func() {
		holder.reset()
		testkit.Eventually(t, "the other gateway to disown the link", func() bool { return other.counter("resumes_total", "unknown") >= unknownsNeeded })
		r.serving.Store(g)
	})
}

func TestALinkEndsWhenItsGatewayHasLostIt(t *testing.T) {
	testkit.Slow(t)
	r := newRig(t)
	m := r.newMiddle()
	site := r.siteThrough(m)
	peer, far := site.connect()
	first := r.gateway
	r.startGateway()

	// While the old carrier is only silent, another replica's word does not end the link.
	m.forget()
	testkit.Eventually(t, "the search", func() bool { return r.counter("resumes_total", "unknown") > unknownsNeeded })
	during(t, peer, far, func() { r.serving.Store(first) })

	r.serving.Store(r.gateway)
	m.reset()
	expectEnd(t, peer, "", syscall.ECONNRESET)
	site.journal.wait(t, "does not hold the link")
}

func TestALinkWaitsForTheGatewaysResumeTimeout(t *testing.T) {
	r := newRig(t)
	r.settings.Resume = time.Second
	r.reload(r.ca.Node("gateway", "127.0.0.1"))
	m := r.newMiddle()
	site := r.siteThrough(m)
	peer, far := site.connect()
	r.serving.Store(nil)
	m.reset()
	say(t, far, "never delivered")
	expectEnd(t, peer, "", syscall.ECONNRESET)
	expectEnd(t, far, "", syscall.ECONNRESET)
	r.log.wait(t, "bytes_dropped=15")
}

func TestADrainingGatewayResumesItsOwnLinksOnly(t *testing.T) {
	testkit.Slow(t)
	r := newRig(t)
	m := r.newMiddle()
	site := r.newSite(carrier.TLS, r.ca.Node("exec"), through(m.address))
	site.hold = 4 * time.Second
	peer, far := site.start().waitUp().connect()
	r.refusing.Store(true)
	during(t, peer, far, m.reset)
	expectEnd(t, site.dial(hello), string(tlsutil.AlertInternalError.Record()), nil)
	for range len(r.arrivals) { // A carrier's dial that is given up before its hello arrives as passthrough.
		if (<-r.arrivals).link != nil {
			t.Error("a new link got in")
		}
	}

	// A site that has been sent to another replica must not find its node's old socket in the way.
	r.serving.Store(nil)
	m.forget()
	expectEnd(t, far, "", syscall.ECONNRESET)
}

func TestAllowListsApplyToAResume(t *testing.T) {
	r := newRig(t)
	m := r.newMiddle()
	site := r.siteThrough(m)
	peer, far := site.connect()
	r.denying.Store(true)
	m.reset()
	expectEnd(t, peer, "", syscall.ECONNRESET)
	if site.journal.wait(t, "does not allow"); far.link.Origin().Resumes != 0 {
		t.Error("the link was resumed")
	}
}

func ask(t *testing.T, over *carrier.Outbound, r resume.Request) (*carrier.Stream, resume.Answer) {
	t.Helper()
	stream, err := over.OpenStream()
	must.Succeed(t, err)
	say(t, stream, string(r.Append(nil)))
	var answer [1]byte
	_, err = io.ReadFull(stream, answer[:])
	must.Succeed(t, err)
	return stream, resume.Answer(answer[0])
}

func TestAnotherSiteCannotResumeOrEndALink(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	known, _ := site.first().link.Request()
	stranger, err := r.dialBare(r.direct(), "stranger")
	must.Succeed(t, err)
	if _, answer := ask(t, stranger, resume.Request{ID: known.ID, Epoch: 100}); answer != resume.Unknown {
		t.Errorf("a resume: %v", answer)
	}
	// To open the same ID makes a link of the stranger's own, which it may break as it likes.
	stream, _ := ask(t, stranger, resume.Request{Open: true, ID: known.ID, Epoch: 100})
	say(t, stream, "\xff")
	if own := r.accept(); own.site != "stranger" {
		t.Errorf("the link is %s's", own.site)
	} else {
		expectEnd(t, own, "", syscall.ECONNRESET)
	}
	if must.Succeed(t, exchange(peer, far, 1000)); far.link.Origin().Resumes != 0 {
		t.Error("the link was disturbed")
	}
}

func TestAbandonedLinksGiveWay(t *testing.T) {
	testkit.Slow(t)
	r := newLoneRig(t)
	careless, err := r.dialBare(r.direct(), "exec")
	must.Succeed(t, err)
	var streams []*carrier.Stream
	open := func(want resume.Answer) {
		t.Helper()
		stream, answer := ask(t, careless, resume.Request{Open: true, ID: resume.NewID(), Epoch: 1})
		if streams = append(streams, stream); answer != want {
			t.Fatalf("link %d: %v", len(streams), answer)
		}
	}
	for range tunnel.MaxStreams {
		open(resume.Accepted)
	}
	open(resume.Full)
	for _, stream := range streams {
		stream.Close()
	}
	testkit.Eventually(t, "the links to wait", func() bool { return r.gauge("links_waiting") == tunnel.MaxStreams })
	for range 10 {
		open(resume.Accepted)
	}
	if held := r.gauge("streams_active"); held > tunnel.MaxStreams {
		t.Errorf("the gateway holds %v links", held)
	}
	for range len(r.arrivals) {
		r.accept().Close()
	}
}

func TestASiteRecognisesACrashAfterTheKeyWasReplaced(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, _ := site.connect()
	r.reload(r.ca.Node("gateway", "127.0.0.1"))
	testkit.Eventually(t, "the site to be told", site.first().tunnel.Load().MissesResets)
	r.startGateway() // To the site, the first one is gone without a word.
	expectEnd(t, peer, "", syscall.ECONNRESET)
	site.journal.wait(t, "the gateway has restarted")
}

func TestLossIsReportedInBothDirections(t *testing.T) {
	r := newRig(t)
	site := r.startSite(carrier.QUIC)
	peer, far := site.connect()
	// In a download, only the gateway sends full packets.
	lossy := udppath.OneIn(10)
	r.path.Spoil(func(size int) bool { return size > 1000 && lossy(size) })
	download := randomText(256 << 10)
	go func() { _, _ = io.WriteString(far, download) }()
	expect(t, peer, download)
	testkit.Eventually(t, "the gateway's report", func() bool {
		outward, inward := site.uplink.current().Loss()
		return inward > 0.02 && inward > outward && far.link.Origin().Loss > 0.02
	})
}

func TestTheGatewaysUnresponsiveTimeoutHoldsAtBothEnds(t *testing.T) {
	testkit.Slow(t)
	r := newRig(t)
	r.settings.Proxy.Timeouts.Unresponsive = 6 * time.Second
	r.reload(r.ca.Node("gateway", "127.0.0.1"))
	r.listenTCP()
	site := r.startSite(carrier.TLS).waitUp()
	testkit.Eventually(t, "the site to be told", func() bool {
		told, _ := site.uplink.current().Timeouts()
		return told == 6*time.Second
	})

	silenced := r.startSite(carrier.QUIC).waitUp()
	r.path.Spoil(udppath.Everything)
	began := time.Now()
	silenced.journal.wait(t, "tunnel closed")
	r.log.wait(t, "tunnel closed")
	if time.Since(began) > 29*time.Second {
		t.Errorf("it took %s", time.Since(began))
	}
}

func TestTheProxyIsUsedWithItsCredentials(t *testing.T) {
	r := newRig(t)
	gateway := r.listenTCPOn("127.0.0.1:0")
	m := newMiddle(t, func(client net.Conn) string {
		asked, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil || asked.Host != "gateway.test:443" || asked.Header.Get("Proxy-Authorization") != "Basic dXNlcjpwQHNz" {
			_, _ = io.WriteString(client, "HTTP/1.1 407 No\r\n\r\n")
			return ""
		}
		_, _ = io.WriteString(client, connectEstablished)
		return gateway
	})
	start := func(transport, user string) *testSite {
		return r.newSite(transport, r.ca.Node("exec"), through("gateway.test"), func(o *Options) { o.Proxy = "http://" + user + m.address }).start()
	}
	peer, far := start(carrier.TLS, "user:p%40ss@").connect()
	during(t, peer, far, m.reset)
	peer, far = start(transportTCP, "user:p%40ss@").connect()
	must.Succeed(t, exchange(peer, far, 1000))

	start(carrier.TLS, "").journal.wait(t, "wants credentials")
	wrong := start(carrier.TLS, "user:secret@")
	if wrong.journal.wait(t, "refused the credentials"); strings.Contains(wrong.journal.String(), "secret") {
		t.Error("the password is in the log")
	}
}

func TestWhichProxyIsChosen(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "env.test:3128")
	t.Setenv("NO_PROXY", ".inside.test")
	for _, c := range []struct{ flag, host, want string }{
		{"", "gateway.test", "http://env.test:3128"},
		{"", "gateway.inside.test", ""},
		{"none", "gateway.test", ""},
		{"https://flag.test", "gateway.inside.test", "https://flag.test:443"},
		{"socks5://u:p@flag.test", "gateway.test", "socks5://u:p@flag.test:1080"},
	} {
		if got, err := proxyFor(c.flag, &target{host: c.host, port: 443}); err != nil || (got == nil) != (c.want == "") || got != nil && got.String() != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	t.Setenv("HTTPS_PROXY", "ftp://user:secret@env.test")
	if _, err := proxyFor("", &target{host: "gateway.test"}); err == nil || !strings.HasPrefix(err.Error(), "HTTPS_PROXY") || strings.Contains(err.Error(), "secret") {
		t.Errorf("a proxy of an unknown kind: %v", err)
	}
}
