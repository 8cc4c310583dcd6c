package site

import (
	"bytes"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

func TestMain(m *testing.M) {
	// Most of these tests wait for timers, so more can run than there are cores. -parallel still wins.
	_ = flag.Set("test.parallel", "10")
	goleak.VerifyTestMain(m)
}

// journal is a log that tests can search.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func newJournal(t *testing.T) (*journal, *slog.Logger) {
	j := &journal{}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%.5000s", j)
		}
	})
	return j, slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) wait(t *testing.T, text string) {
	t.Helper()
	testkit.Eventually(t, "the log to say "+text, func() bool { return strings.Contains(j.String(), text) })
}

// duplex is a TCP connection.
type duplex interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// arrival is a connection that reached the gateway, either way.
type arrival struct {
	duplex
	transport, site string
	// link is nil unless the connection can resume.
	link proxy.Link
}

// rig is a gateway behind a path that tests can spoil. The test itself plays the proxy.
type rig struct {
	t        *testing.T
	ca       *testkit.CA
	settings config.Settings
	memory   *resource.Budget
	store    *certs.Store
	log      *journal
	logger   *slog.Logger
	gateway  *gateway.Gateway
	socket   *net.UDPConn
	path     *udppath.Path
	arrivals chan arrival
	// serving is who takes TLS carriers. Without one, they get the hop's answer.
	serving           atomic.Pointer[gateway.Gateway]
	refusing, denying atomic.Bool
	// passthrough says that some site has no tunnel, and may so bring a connection without bytes.
	passthrough atomic.Bool
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return newLoneRig(t)
}

// newLoneRig is for a test that keeps the processors busy, which would make the
// tunnels of the tests beside it miss their deadlines.
func newLoneRig(t *testing.T) *rig {
	r := &rig{t: t, ca: testkit.NewCA(t, "mesh"), store: certs.NewStore(nil), arrivals: make(chan arrival, maxPeers)}
	t.Cleanup(r.store.Close)
	r.log, r.logger = newJournal(t)
	r.memory, r.settings = resource.NewBudget(0), config.Settings{Proxy: proxy.Config{Timeouts: proxy.DefaultTimeouts()}, Resume: time.Minute}
	r.useCertificate(r.ca.Node("gateway", "127.0.0.1", "gateway.test"))
	r.path = udppath.New(t)
	r.startGateway()
	return r
}

func (r *rig) useCertificate(leaf *pki.Leaf) {
	files := testkit.CertFiles(r.t, leaf)
	r.settings.Tunnel = &config.Tunnel{Cert: files.Cert, Key: files.Key, ClientCA: files.CA}
}

func (r *rig) reload(leaf *pki.Leaf) {
	r.useCertificate(leaf)
	commit, err := r.gateway.Prepare(&r.settings)
	must.Succeed(r.t, err)
	commit()
}

// startGateway starts a new gateway, and leads the path to it.
func (r *rig) startGateway(before ...func(*gateway.Gateway)) {
	g := gateway.New(gateway.Options{Store: r.store, Proxy: r, Record: proxy.NewRecord(r.logger), Memory: r.memory, Log: r.logger})
	commit, err := g.Prepare(&r.settings)
	must.Succeed(r.t, err)
	commit()
	for _, prepare := range before {
		prepare(g)
	}
	r.gateway, r.socket = g, udppath.Listen(r.t, "127.0.0.1:0")
	must.Succeed(r.t, g.Listen(r.socket))
	r.t.Cleanup(func() { must.Succeed(r.t, g.Close()) })
	r.serving.Store(g)
	r.path.LeadTo(r.socket.LocalAddr())
}

// direct is the gateway's address, past the path.
func (r *rig) direct() netip.AddrPort { return pump.AddrPort(r.socket.LocalAddr()) }

func (r *rig) ServeLink(socket *net.TCPConn, link proxy.Link) {
	r.arrivals <- arrival{socket, link.Origin().Transport, link.Origin().Site, link}
}

func (r *rig) MaxSockets() int                  { return 1 << 20 }
func (*rig) CongestionAt(netip.AddrPort) string { return "" }

func (r *rig) Allows(string, netip.Addr) bool { return !r.denying.Load() }
func (r *rig) Refusing() bool                 { return r.refusing.Load() }

// listenTCP serves passthrough and the TLS carrier on the path's own port.
func (r *rig) listenTCP() { r.listenTCPOn(r.path.Address) }

func (r *rig) listenTCPOn(address string) string {
	listener, err := net.Listen("tcp", address)
	must.Succeed(r.t, err)
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.route(conn.(*net.TCPConn))
		}
	}()
	return listener.Addr().String()
}

// route tells a real ClientHello from the tests' stand-in by its second byte.
func (r *rig) route(conn *net.TCPConn) {
	first := make([]byte, 2)
	n, _ := io.ReadFull(conn, first) // What fails here fails again for the test.
	switch g := r.serving.Load(); {
	case n == 0 && !r.passthrough.Load(): // A surplus dial that the site gave up before its hello.
		conn.Close()
	case first[1] != 3:
		r.arrivals <- arrival{duplex: &replayed{conn, io.MultiReader(bytes.NewReader(first[:n]), conn)}, transport: transportTCP}
	case g != nil:
		g.ServeCarrier(conn, first, pump.AddrPort(conn.RemoteAddr()))
	default:
		const noApplicationProtocol = 120
		sendLastWords(pump.NewPortable(r.memory).Wrap(conn), tlsutil.Alert(noApplicationProtocol).Record())
		conn.Close()
	}
}

type replayed struct {
	duplex
	source io.Reader
}

func (r *replayed) Read(p []byte) (int, error) { return r.source.Read(p) }

func (r *rig) accept() arrival {
	r.t.Helper()
	select {
	case a := <-r.arrivals:
		r.t.Cleanup(func() { a.Close() })
		must.Succeed(r.t, a.SetDeadline(time.Now().Add(testkit.Patience)))
		return a
	case <-time.After(testkit.Patience):
		r.t.Fatal("no connection reached the gateway")
		return arrival{}
	}
}

type testSite struct {
	*Site
	rig     *rig
	address string
	journal *journal
	stop    func()
}

func (r *rig) newSite(transport string, leaf *pki.Leaf, change ...func(*Options)) *testSite {
	files := testkit.CertFiles(r.t, leaf)
	options := Options{Gateway: r.path.Address, Proxy: "none", Transport: transport, CA: files.CA, Cert: files.Cert, Key: files.Key}
	for _, apply := range change {
		apply(&options)
	}
	if transport == transportTCP {
		r.passthrough.Store(true)
	}
	log, logger := newJournal(r.t)
	server := must.Get(proxy.New(proxy.Options{Logger: logger, Portable: true}))
	r.t.Cleanup(func() { must.Succeed(r.t, server.Close()) })
	site, err := New(options, server, r.store, logger)
	must.Succeed(r.t, err)
	site.uplink.resolvers = func() []*dns.ClientConfig { return nil }
	return &testSite{Site: site, rig: r, address: "127.0.0.1:0", journal: log}
}

// configure is the part of start that comes before a hand-off.
func (s *testSite) configure() *testSite {
	if s.options.Listen == "" {
		s.options.Listen = s.address
		must.Succeed(s.rig.t, s.server.Apply(s.Config()))
		s.address = s.server.Addrs()[0].String()
	}
	return s
}

func (s *testSite) start() *testSite {
	s.configure().Start()
	s.server.Start()
	s.stop = func() {
		must.Succeed(s.rig.t, s.server.Close())
		s.Close()
	}
	s.rig.t.Cleanup(s.stop)
	return s
}

// first returns the oldest peer.
func (s *testSite) first() *peer {
	testkit.Eventually(s.rig.t, "a peer", func() bool { return len(s.server.Connections()) > 0 })
	s.lockWhenSettled()
	defer s.mu.Unlock()
	id := s.server.Connections()[0].ID
	peers := slices.Collect(maps.Keys(s.settled))
	return peers[slices.IndexFunc(peers, func(p *peer) bool { return p.conn.Info().ID == id })]
}

func (r *rig) startSite(transport string) *testSite {
	return r.newSite(transport, r.ca.Node("exec")).start()
}

func (s *testSite) waitUp() *testSite {
	s.rig.t.Helper()
	testkit.Eventually(s.rig.t, "the tunnel", func() bool { return s.uplink.current() != nil })
	return s
}

// hello stands for a ClientHello: the site looks at its first byte only.
const hello = "\x16hello"

func (s *testSite) dial(first string) *net.TCPConn {
	t := s.rig.t
	t.Helper()
	conn, err := net.Dial("tcp", s.address)
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	must.Succeed(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	say(t, conn, first)
	return conn.(*net.TCPConn)
}

// connect returns both ends of a new connection.
func (s *testSite) connect() (*net.TCPConn, arrival) {
	s.rig.t.Helper()
	peer := s.dial(hello)
	far := s.rig.accept()
	expect(s.rig.t, far, hello)
	return peer, far
}

var say, expect = must.Write[string], must.Read[string]

// expectEnd reads to the end, which must be wantErr, or EOF for nil.
func expectEnd(t *testing.T, r io.Reader, want string, wantErr error) {
	t.Helper()
	if got, err := io.ReadAll(r); string(got) != want || !errors.Is(err, wantErr) {
		t.Fatalf("read %d bytes %.80q, %v; want %d bytes %.80q, %v", len(got), got, err, len(want), want, wantErr)
	}
}

func randomText(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

// exchange sends size random bytes each way at once, and checks what arrives.
func exchange(a, b net.Conn, size int) error {
	results := make(chan error, 4)
	for _, way := range [][2]net.Conn{{a, b}, {b, a}} {
		data := []byte(randomText(size))
		go func() {
			_, err := way[0].Write(data)
			results <- err
		}()
		go func() {
			got := make([]byte, size)
			_, err := io.ReadFull(way[1], got)
			if err == nil && !bytes.Equal(got, data) {
				err = fmt.Errorf("%d bytes arrived changed", size)
			}
			results <- err
		}()
	}
	return errors.Join(<-results, <-results, <-results, <-results)
}

// gauge reads one of the gateway's tunnel metrics.
func (r *rig) gauge(name string) float64 { return r.counter(name, "") }

// counter reads the series whose one label has a value.
func (r *rig) counter(name, label string) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(r.gateway.Collector())
	families, err := registry.Gather()
	must.Succeed(r.t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if family.GetName() == "meshgate_tunnel_"+name && (label == "" || series.GetLabel()[0].GetValue() == label) {
				return series.GetGauge().GetValue() + series.GetCounter().GetValue()
			}
		}
	}
	r.t.Fatalf("there is no metric %s", name)
	return 0
}
