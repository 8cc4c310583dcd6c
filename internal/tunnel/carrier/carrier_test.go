package carrier

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/proxy"
)

func TestMain(m *testing.M) {
	// Most of these tests wait for timers, so more can run than there are cores. -parallel still wins.
	_ = flag.Set("test.parallel", "6")
	goleak.VerifyTestMain(m)
}

// rig is a listener behind a path that tests can spoil. It plays the gateway.
type rig struct {
	t           *testing.T
	ca          *testkit.CA
	store       *certs.Store
	credentials certs.Credentials
	socket      *net.UDPConn
	listener    *Listener
	path        *udppath.Path
	streams     chan *Stream
	retries     atomic.Int32
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newLoneRig(t)
}

// newLoneRig is for a test that holds up the handshake queue, which the whole process shares.
func newLoneRig(t *testing.T) *rig {
	r := &rig{t: t, ca: testkit.NewCA(t, "mesh"), store: certs.NewStore(nil), path: udppath.New(t), streams: make(chan *Stream, 1)}
	t.Cleanup(r.store.Close)
	r.credentials = r.load(r.ca.Node("gateway", "127.0.0.1"))
	r.listen()
	return r
}

func (r *rig) load(leaf *pki.Leaf) certs.Credentials {
	files := testkit.CertFiles(r.t, leaf)
	loaded, err := r.store.Credentials(files.Cert, files.Key, files.CA)
	must.Succeed(r.t, err)
	return loaded
}

// listen starts a new listener, and leads the path to it.
func (r *rig) listen() {
	socket := udppath.Listen(r.t, "127.0.0.1:0")
	server := &Server{
		Serve:   func(t *Inbound) { t.Run(func(netip.AddrPort) string { return "" }, func(s *Stream) { r.streams <- s }) },
		Refused: func(Kind, netip.AddrPort, string, error) {},
		Retried: func() { r.retries.Add(1) },
		Moved:   func() {},
		Log:     slog.New(slog.DiscardHandler),
	}
	server.Rules.Store(&Rules{Credentials: r.credentials, Timeouts: proxy.Timeouts{Unresponsive: time.Minute}})
	listener, err := server.Listen(socket)
	must.Succeed(r.t, err)
	r.t.Cleanup(func() { must.Succeed(r.t, listener.Close(func() {})) })
	r.socket, r.listener = socket, listener
	r.path.LeadTo(socket.LocalAddr())
}

func (r *rig) dial() *Outbound {
	ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
	defer cancel()
	t, err := DialQUIC(ctx, netip.MustParseAddrPort(r.path.Address), DialOptions{
		Credentials: r.load(r.ca.Node("exec")), ServerName: "gateway", OnChange: func() {}, Log: slog.New(slog.DiscardHandler),
	})
	must.Succeed(r.t, err)
	r.t.Cleanup(t.Discard)
	return t
}

// open returns both ends of a new stream.
func (r *rig) open(t *Outbound) (near, far *Stream) {
	near, err := t.OpenStream()
	must.Succeed(r.t, err)
	say(r.t, near, "hello")
	far = <-r.streams
	expect(r.t, far, "hello")
	return near, far
}

var say, expect = must.Write[string], must.Read[string]

// The gateway's own probes are full packets. Until those pass again it sends only ACKs, and its links must look elsewhere.
func TestATunnelStaysSuspectUntilTheGatewayCanSendAgain(t *testing.T) {
	r := newRig(t)
	site := r.dial()
	near, far := r.open(site)
	r.path.Spoil(udppath.Everything)
	download := strings.Repeat(rand.Text(), 40_000)
	go func() { _, _ = io.WriteString(far, download) }()
	testkit.Eventually(t, "the site to suspect its tunnel", site.Suspect)

	r.path.Spoil(func(size int) bool { return size > packetSize/2 })
	testkit.Eventually(t, "an ACK", func() bool { return site.Silence() < suspectAfter })
	if lost := far.tunnel.conn.(quicConnection).ConnectionStats().PacketsLost; site.Usable() && lost == 0 {
		t.Error("the tunnel is used, though the gateway has yet to see its loss")
	}
	r.path.Spoil(nil)
	expect(t, near, download)
	testkit.Eventually(t, "the tunnel to be usable", site.Usable)
}

func TestAHeartbeatAloneDrawsAStatelessReset(t *testing.T) {
	r := newRig(t)
	site := r.dial()
	// From the second heartbeat on, the site sends nothing larger.
	testkit.Eventually(t, "the tunnel to idle", func() bool { return site.ponged.Load() > 2 })
	r.listen() // To the site, the first one is gone without a word.
	if site.Wait(); !strings.Contains(Describe(site.Err()), "the gateway has restarted") {
		t.Error(site.Err())
	}
}

func TestADialThatIsGivenUpInTheQueueIsNotAnswered(t *testing.T) {
	r := newLoneRig(t)
	full, cancel := context.WithCancel(t.Context())
	cancel()
	var busy []*resource.Handshake
	for h, err := resource.Handshakes().Dial(full); err == nil; h, err = resource.Handshakes().Dial(full) {
		busy = append(busy, h)
	}
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	site := must.Get(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn)
	defer site.Close()
	engine := pump.NewPortable(resource.NewBudget(0))
	defer engine.Close()
	go r.listener.ServeTLS(t.Context(), engine.Wrap(must.Get(listener.Accept())), nil, netip.AddrPort{})

	say(t, site, string(r.hello()))
	must.Succeed(t, site.CloseWrite())
	testkit.Eventually(t, "the dial to be queued", func() bool {
		waiting, _ := resource.Handshakes().Usage()
		return waiting == 1
	})
	for _, h := range busy {
		h.End()
	}
	if answer, _ := io.ReadAll(site); len(answer) > 0 {
		t.Errorf("the gateway answered with %d bytes", len(answer))
	}
}

func wrap(conn net.Conn) pump.Conn { return pump.NewPortable(resource.NewBudget(0)).Wrap(conn) }

// hello returns the first bytes that a site sends on the TLS carrier.
func (r *rig) hello() []byte {
	near, far := net.Pipe()
	defer far.Close()
	options := DialOptions{Credentials: r.credentials, ServerName: strings.Repeat("gateway.", 20) + "test"}
	go func() { _, _ = DialTLS(r.t.Context(), wrap(near), options) }()
	hello := make([]byte, 4096)
	return hello[:must.Get(far.Read(hello))]
}

// Some firewalls drop a hello that spans two packets, and Receptor's does not.
func TestTheHelloFitsInTheSmallestPacket(t *testing.T) {
	const smallestSegment = 536
	if size := len(newRig(t).hello()); size > smallestSegment {
		t.Errorf("the hello has %d bytes", size)
	}
}

func TestSourcesMustProveThemselvesUnderLoad(t *testing.T) {
	r := newLoneRig(t)
	for range calmHandshakes {
		defer must.Get(resource.Handshakes().AdmitTunnel(t.Context(), netip.Addr{})).End()
	}
	if r.dial(); r.retries.Load() == 0 {
		t.Error("no Retry was sent")
	}
}

// onWire spells a message out as the protocol gives it.
func onWire(kind messageKind, features, value byte) string {
	return string([]byte{byte(kind), 8: features, 16: value})
}

func TestOnlyTheTunnelsProtocolIsSpokenAndNeverResumed(t *testing.T) {
	r := newRig(t)
	client := r.ca.Node("exec").ClientConfig("127.0.0.1")
	client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	dial := func(protocol string) (*quic.Conn, error) {
		client.NextProtos = []string{protocol}
		return quic.DialAddrEarly(context.Background(), r.socket.LocalAddr().String(), client, nil)
	}
	if _, err := dial("h3"); err == nil || !strings.Contains(Describe(err), "does not speak") {
		t.Errorf("with another ALPN: %v", err)
	}
	for range 2 {
		conn, err := dial(quicALPN)
		must.Succeed(t, err)
		control, err := conn.OpenStreamSync(t.Context())
		must.Succeed(t, err)
		// A kind from a later version is skipped.
		say(t, control, onWire(200, 0, 0)+onWire(kindPing, featureResume, 7))
		for answer := make([]byte, 17); string(answer) != onWire(kindPong, featureResume, 7); {
			must.Get(io.ReadFull(control, answer))
		}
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

func TestASiteThatCannotResumeIsToldToUpgrade(t *testing.T) {
	r := newRig(t)
	client := r.ca.Node("exec").ClientConfig("127.0.0.1")
	client.NextProtos = []string{quicALPN}
	conn := must.Get(quic.DialAddr(t.Context(), r.socket.LocalAddr().String(), client, nil))
	control := must.Get(conn.OpenStreamSync(t.Context()))
	say(t, control, onWire(kindPing, 0, 1))
	if answer, err := io.ReadAll(control); len(answer) > 0 || !strings.Contains(Describe(err), "upgrade it") {
		t.Errorf("got %q, %v", answer, err)
	}
}

func TestAFailedSendCountsAsLoss(t *testing.T) {
	s := &socket{UDPConn: udppath.Listen(t, "127.0.0.1:0")}
	unreachable := &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)} // Port 0 cannot be sent to.
	if _, _, err := s.WriteMsgUDP([]byte("packet"), nil, unreachable); err != nil || s.lastError.Load() == nil {
		t.Errorf("got %v, and kept %v", err, s.lastError.Load())
	}
	s.Close()
	if _, err := s.WriteTo([]byte("packet"), unreachable); err == nil {
		t.Error("a closed socket reports nothing")
	}
}
