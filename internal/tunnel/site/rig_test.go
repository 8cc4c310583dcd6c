package site

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/pki"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/record"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
)

func TestMain(m *testing.M) {
	// Most of these tests wait for timers, so more can run than there are cores. -parallel still wins.
	_ = flag.Set("test.parallel", "6")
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

// duplex is a TCP connection or a stream.
type duplex interface {
	net.Conn
	CloseWrite() error
	SetLinger(seconds int) error
}

// arrival is a connection that reached the gateway, either way.
type arrival struct {
	duplex
	transport, site string
}

// rig is a gateway behind a path that tests can spoil. The test itself plays the proxy.
type rig struct {
	t        *testing.T
	ca       *testkit.CA
	config   config.Tunnel
	store    *certs.Store
	log      *journal
	logger   *slog.Logger
	gateway  *gateway.Gateway
	socket   *net.UDPConn
	path     *udppath.Path
	arrivals chan arrival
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
	r.useCertificate(r.ca.Node("gateway", "127.0.0.1", "gateway.test"))
	r.path = udppath.New(t)
	r.startGateway()
	return r
}

func (r *rig) useCertificate(leaf *pki.Leaf) {
	files := testkit.CertFiles(r.t, leaf)
	r.config = config.Tunnel{Cert: files.Cert, Key: files.Key, ClientCA: files.CA}
}

func (r *rig) reload(leaf *pki.Leaf) {
	r.useCertificate(leaf)
	commit, err := r.gateway.Prepare(r.config)
	must.Succeed(r.t, err)
	commit()
}

// startGateway starts a new gateway, and leads the path to it.
func (r *rig) startGateway() {
	g, err := gateway.New(r.config, r.store, r, record.New(r.logger), r.logger)
	must.Succeed(r.t, err)
	r.gateway, r.socket = g, udppath.Listen(r.t, "127.0.0.1:0")
	must.Succeed(r.t, g.Start(r.socket))
	r.t.Cleanup(func() { must.Succeed(r.t, g.Close()) })
	r.path.LeadTo(r.socket.LocalAddr())
}

// direct is the gateway's address, past the path.
func (r *rig) direct() netip.AddrPort { return pump.AddrPort(r.socket.LocalAddr()) }

func (r *rig) ServeConn(conn net.Conn, transport, site string) {
	r.arrivals <- arrival{conn.(duplex), transport, site}
}

// listenTCP serves passthrough on the path's own port.
func (r *rig) listenTCP() {
	listener, err := net.Listen("tcp", r.path.Address)
	must.Succeed(r.t, err)
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.ServeConn(conn, transportTCP, "")
		}
	}()
}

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
	options := Options{Gateway: r.path.Address, Transport: transport, CA: files.CA, Cert: files.Cert, Key: files.Key}
	for _, apply := range change {
		apply(&options)
	}
	log, logger := newJournal(r.t)
	site, err := New(options, r.store, logger)
	must.Succeed(r.t, err)
	return &testSite{Site: site, rig: r, address: "127.0.0.1:0", journal: log}
}

func (s *testSite) start() *testSite {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.MustParseAddrPort(s.address)))
	must.Succeed(s.rig.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { s.Serve(ctx, listener) })
	s.address, s.stop = listener.Addr().String(), func() { cancel(); serving.Wait() }
	s.rig.t.Cleanup(s.stop)
	return s
}

func (r *rig) startSite(transport string) *testSite {
	return r.newSite(transport, r.ca.Node("exec")).start()
}

func (s *testSite) waitUp() *testSite {
	s.rig.t.Helper()
	testkit.Eventually(s.rig.t, "the tunnel", s.uplink.isUp)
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

func say(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	must.Succeed(t, err)
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %d bytes %.80q, %v; want %.80q", n, got[:n], err, want)
	}
}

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
func (r *rig) gauge(name string) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(r.gateway.Collector())
	families, err := registry.Gather()
	must.Succeed(r.t, err)
	for _, family := range families {
		if family.GetName() == "meshgate_tunnel_"+name {
			return family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	r.t.Fatalf("there is no metric %s", name)
	return 0
}
