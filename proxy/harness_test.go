package proxy_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	meshName = "mesh.example.com"
	patience = testkit.Patience
	brief    = 300 * time.Millisecond
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so one for each core is too few. The command line is parsed later.
	_ = flag.Set("test.parallel", strconv.Itoa(max(12, runtime.GOMAXPROCS(0))))
	goleak.VerifyTestMain(m)
}

// onBothEngines runs a test against each engine that this system has.
func onBothEngines(t *testing.T, test func(t *testing.T, g *gateway)) {
	t.Parallel()
	for name, portable := range map[string]bool{"tuned": false, "portable": true} {
		t.Run(name, func(t *testing.T) {
			if !portable && runtime.GOOS != "linux" {
				t.Skip("the tuned engine needs Linux")
			}
			t.Parallel()
			g := newGateway(t, proxy.Options{Portable: portable})
			g.Start()
			test(t, g)
		})
	}
}

type gateway struct {
	*proxy.Server
	t      testing.TB
	config proxy.Config
	log    *recorder
}

func newGateway(t testing.TB, options proxy.Options) *gateway {
	t.Helper()
	g := &gateway{t: t, log: &recorder{}, config: proxy.Config{
		Listeners: []proxy.Listener{{Address: "127.0.0.1:0"}},
		// Only a timeout that a test shortens can pass, however slow the machine.
		Timeouts: proxy.Timeouts{
			Hello: time.Hour, Dial: time.Hour, BackendWait: time.Hour, BackendReply: time.Hour,
			Idle: time.Hour, HalfClose: time.Hour, Drain: time.Hour,
		},
	}}
	options.Logger, options.Workers = slog.New(g.log), 2
	var err error
	if g.Server, err = proxy.New(options); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func (g *gateway) apply(routes ...proxy.Route) {
	g.t.Helper()
	g.config.Routes = routes
	if err := g.Apply(g.config); err != nil {
		g.t.Fatal(err)
	}
}

// serve routes meshName to a new hop.
func (g *gateway) serve() *hop {
	h := newHop(g.t)
	g.apply(routeTo(meshName, h.addr))
	return h
}

func routeTo(host string, backends ...string) proxy.Route {
	return proxy.Route{Host: host, Backends: backends}
}

func (g *gateway) dial() *net.TCPConn { return dial(g.t, g.Addrs()[0].String()) }

// greet dials and sends a hello.
func (g *gateway) greet(name string) *net.TCPConn {
	peer := g.dial()
	send(g.t, peer, hello(name))
	return peer
}

// greetInTime greets until a hello beats a short hello timeout, which on a busy
// machine the first may not.
func (g *gateway) greetInTime(name string) *net.TCPConn {
	g.t.Helper()
	var peer *net.TCPConn
	testkit.Eventually(g.t, "a hello to arrive in time", func() bool {
		if peer == nil || len(g.log.find("connection closed", "peer", peer.LocalAddr().String())) > 0 {
			peer = g.dial()
			_, _ = peer.Write(hello(name))
		}
		return slices.ContainsFunc(g.Connections(), func(c proxy.ConnInfo) bool {
			return c.Peer.String() == peer.LocalAddr().String() && c.Route != ""
		})
	})
	return peer
}

// link returns both ends of a connection on which each side has spoken.
func (g *gateway) link(name string, h *hop) (peer, backend *net.TCPConn) {
	g.t.Helper()
	peer, backend = g.greet(name), h.accept()
	expect(g.t, backend, hello(name))
	converse(g.t, peer, backend)
	return peer, backend
}

// closed waits for the line of a connection that ended for a reason.
func (g *gateway) closed(reason proxy.Reason) logLine {
	g.t.Helper()
	deadline := time.Now().Add(patience)
	for time.Now().Before(deadline) {
		if lines := g.log.find("connection closed", "reason", string(reason)); len(lines) > 0 {
			return lines[0]
		}
		time.Sleep(5 * time.Millisecond)
	}
	g.t.Fatalf("no connection closed with %s; the log has %v", reason, g.log.find("connection closed", "", ""))
	return nil
}

func (g *gateway) route(host string) proxy.RouteStats {
	for _, route := range g.Stats().Routes {
		if route.Host == host {
			return route
		}
	}
	return proxy.RouteStats{}
}

func (g *gateway) waitHeld(n int) {
	g.t.Helper()
	testkit.Eventually(g.t, "peers to be held", func() bool {
		held := 0
		for _, c := range g.Connections() {
			if c.State == "held" {
				held++
			}
		}
		return held == n
	})
}

func (g *gateway) waitConnections(n int) {
	g.t.Helper()
	testkit.Eventually(g.t, "the number of connections", func() bool { return len(g.Connections()) == n })
}

// hop is a backend whose connections the test takes by hand.
type hop struct {
	t        testing.TB
	addr     string
	listener *net.TCPListener
}

func newHop(t testing.TB) *hop { return hopAt(t, "127.0.0.1:0") }

func hopAt(t testing.TB, address string) *hop {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return &hop{t, listener.Addr().String(), listener.(*net.TCPListener)}
}

func (h *hop) accept() *net.TCPConn {
	h.t.Helper()
	_ = h.listener.SetDeadline(time.Now().Add(patience))
	conn, err := h.listener.AcceptTCP()
	if err != nil {
		h.t.Fatalf("no connection reached the hop: %v", err)
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	h.t.Cleanup(func() { conn.Close() })
	return conn
}

// acceptHello passes over probes and abandoned dials.
func (h *hop) acceptHello(name string) *net.TCPConn {
	h.t.Helper()
	for {
		conn, got := h.accept(), make([]byte, len(hello(name)))
		if n, _ := io.ReadFull(conn, got); n == 0 {
			continue
		}
		if !bytes.Equal(got, hello(name)) {
			h.t.Fatal("the hop got something other than the hello")
		}
		return conn
	}
}

func (h *hop) expectNobody() {
	h.t.Helper()
	_ = h.listener.SetDeadline(time.Now().Add(brief))
	if conn, err := h.listener.Accept(); err == nil {
		conn.Close()
		h.t.Fatal("a connection reached the hop")
	}
}

func dial(t testing.TB, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

var send, expect = must.Write[[]byte], must.Read[[]byte]

func expectEOF(t testing.TB, conn io.Reader) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("read %d bytes (%v), want EOF", n, err)
	}
}

// expectEnd takes a FIN or a reset.
func expectEnd(t testing.TB, conn io.Reader) {
	t.Helper()
	if n, err := conn.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes (%v), want the connection's end", n, err)
	}
}

func expectReset(t testing.TB, conn io.Reader) {
	t.Helper()
	if _, err := io.Copy(io.Discard, conn); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection ended with %v, want a reset", err)
	}
}

func expectAlert(t testing.TB, conn io.Reader, alert tlsutil.Alert) {
	t.Helper()
	expect(t, conn, alert.Record())
	expectEnd(t, conn)
}

func converse(t testing.TB, peer, backend net.Conn) {
	t.Helper()
	send(t, backend, []byte("ping"))
	expect(t, peer, []byte("ping"))
	send(t, peer, []byte("pong"))
	expect(t, backend, []byte("pong"))
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}

// fill writes a known stream until nothing more is taken, and returns it.
func fill(t testing.TB, conn net.Conn) []byte {
	t.Helper()
	var sent []byte
	defer func() { _ = conn.SetWriteDeadline(time.Now().Add(patience)) }()
	for len(sent) < 256<<20 {
		chunk := make([]byte, 1<<20)
		for i := range chunk {
			chunk[i] = byte((len(sent) + i) % 251)
		}
		_ = conn.SetWriteDeadline(time.Now().Add(brief))
		n, err := conn.Write(chunk)
		if sent = append(sent, chunk[:n]...); err != nil {
			return sent
		}
	}
	t.Fatal("there is no back-pressure")
	return nil
}

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

var hellos sync.Map

// hello returns a real ClientHello for a name, the same one each time.
func hello(name string) []byte {
	if known, ok := hellos.Load(name); ok {
		return known.([]byte)
	}
	known, _ := hellos.LoadOrStore(name, clienthello.For(&tls.Config{ServerName: name, InsecureSkipVerify: true}))
	return known.([]byte)
}

type logLine map[string]string

// recorder keeps what is logged.
type recorder struct {
	slog.Handler
	mu    sync.Mutex
	lines []logLine
}

func (*recorder) Enabled(context.Context, slog.Level) bool { return true }

func (r *recorder) Handle(_ context.Context, record slog.Record) error {
	line := logLine{"msg": record.Message, "level": record.Level.String()}
	for attr := range record.Attrs {
		line[attr.Key] = attr.Value.String()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, line)
	return nil
}

func (r *recorder) find(message, key, value string) (found []logLine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.lines {
		if line["msg"] == message && line[key] == value {
			found = append(found, line)
		}
	}
	return found
}

func (l logLine) expect(t testing.TB, key string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(l[key], part) {
			t.Errorf("%s is %q, want %q in it", key, l[key], part)
		}
	}
}
