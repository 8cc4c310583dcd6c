package relay

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"go.uber.org/goleak"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/proxy"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // The tests mostly wait. The command line still overrides this.
	goleak.VerifyTestMain(m)
}

const (
	meshHost  = "mesh.example.com"
	otherHost = "other.example.com"
)

var backendProtocols = []string{"wss", "ws", "tls", "tcp"}

// gateway is a proxy with a TLS and a plaintext listener, and relay routes to
// a stand-in hop. A test changes its fields and calls apply.
type gateway struct {
	t        testing.TB
	ca       *testkit.CA
	hop      *testkit.Hop
	server   *proxy.Server
	relay    *Relay
	block    config.Relay
	backends map[string][]string // by host
	timeouts proxy.Timeouts
	limits   proxy.Limits
	log      closeLog
}

// closeLog adds up what the server's log says was dropped.
type closeLog struct{ dropped atomic.Int64 }

func (l *closeLog) Write(line []byte) (int, error) {
	var fields struct {
		Dropped int64 `json:"bytes_dropped"`
	}
	err := json.Unmarshal(line, &fields)
	l.dropped.Add(fields.Dropped)
	return len(line), err
}

func socketOf(link *testkit.Link) *net.TCPConn {
	if secured, ok := link.Conn.(*tls.Conn); ok {
		return secured.NetConn().(*net.TCPConn)
	}
	return link.Conn.(*net.TCPConn)
}

func startGateway(t testing.TB, protocol string, options testkit.HopOptions) *gateway {
	t.Helper()
	return startGatewayWith(t, protocol, options, proxy.Options{})
}

// pipeListener accepts the connections that are sent to it, besides those on its port.
type pipeListener struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// startPipedGateway returns a gateway whose TLS listener also accepts what is sent on the channel.
func startPipedGateway(t testing.TB, protocol string, options testkit.HopOptions) (*gateway, chan<- net.Conn) {
	l := pipeListener{must.Get(net.Listen("tcp", "127.0.0.1:0")), make(chan net.Conn), make(chan struct{})}
	go func() {
		defer close(l.closed)
		for conn, err := l.Listener.Accept(); err == nil; conn, err = l.Listener.Accept() {
			l.conns <- conn
		}
	}()
	return startGatewayWith(t, protocol, options, proxy.Options{Portable: true, Listen: func(address string) (net.Listener, error) {
		if address == "127.0.0.1:0" {
			return l, nil
		}
		return nil, nil
	}}), l.conns
}

func startGatewayWith(t testing.TB, protocol string, options testkit.HopOptions, server proxy.Options) *gateway {
	t.Helper()
	g := &gateway{t: t, ca: testkit.NewCA(t, "mesh"), timeouts: proxy.DefaultTimeouts()}
	g.timeouts.Hello, g.timeouts.BackendReply = testkit.Patience, testkit.Patience
	files := testkit.CertFiles(t, g.ca.Node("relay", meshHost, otherHost))
	g.block = config.Relay{
		Cert: files.Cert, Key: files.Key, ClientCA: files.CA,
		BackendProtocol: protocol, BackendCA: files.CA, BackendCert: files.Cert, BackendKey: files.Key,
	}
	g.hop = g.startHop(options)
	g.backends = map[string][]string{meshHost: {g.hop.Addr}}

	store := certs.NewStore(nil)
	t.Cleanup(store.Close)
	var err error
	server.Workers, server.Logger = 1, slog.New(slog.NewJSONHandler(&g.log, nil))
	g.server, err = proxy.New(server)
	must.Succeed(t, err)
	t.Cleanup(func() { g.server.Close() })
	g.relay = New(store)
	g.apply()
	g.server.Start()
	return g
}

func (g *gateway) startHop(options testkit.HopOptions) *testkit.Hop {
	protocol := g.block.BackendProtocol
	options.Framed = protocol == "tls" || protocol == "tcp"
	if options.Cert == nil && (protocol == "wss" || protocol == "tls") {
		options.Cert = g.ca.Node("hop", "127.0.0.1")
	}
	return testkit.StartHop(g.t, options)
}

func (g *gateway) apply() {
	g.t.Helper()
	blocks := map[string]config.Relay{}
	for host := range g.backends {
		blocks[host] = g.block
	}
	handlers, commit, err := g.relay.Prepare(blocks)
	must.Succeed(g.t, err)
	cfg := proxy.Config{
		Listeners: []proxy.Listener{{Address: "127.0.0.1:0"}, {Address: "localhost:0", Plaintext: true}},
		Timeouts:  g.timeouts, Limits: g.limits,
	}
	for host, handler := range handlers {
		cfg.Routes = append(cfg.Routes, proxy.Route{Host: host, Backends: g.backends[host], Handler: handler, AllowPlaintext: g.block.AllowUnauthenticated})
	}
	must.Succeed(g.t, g.server.Apply(cfg))
	commit()
}

// peer has a certificate for these node IDs, and claims the first.
func (g *gateway) peer(nodes ...string) testkit.Peer {
	return testkit.Peer{Address: g.server.Addrs()[0].String(), Host: meshHost, Cert: g.ca.Issue(pki.Request{NodeIDs: nodes})}
}

func (g *gateway) plainPeer(node string) testkit.Peer {
	return testkit.Peer{Address: g.server.Addrs()[1].String(), Host: meshHost, NodeID: node}
}

// link opens both ends of a link through the relay to a Manual hop.
func (g *gateway) link(peer testkit.Peer) (atPeer, atHop *testkit.Link) {
	g.t.Helper()
	atPeer, atHop = peer.Connect(g.t), g.hop.Accept()
	if !peer.Silent {
		_, err := atHop.Receive()
		must.Succeed(g.t, err)
	}
	return atPeer, atHop
}

// sessionOf returns the session whose claim to be node was let through first.
func (g *gateway) sessionOf(node string) *session {
	g.relay.mu.Lock()
	defer g.relay.mu.Unlock()
	return g.relay.byNode[node][0]
}

// whileHeld dials, calls release once the peer is held, and returns the link that it then gets.
func (g *gateway) whileHeld(peer testkit.Peer, release func()) (link *testkit.Link) {
	g.t.Helper()
	dialled := make(chan error, 1)
	go func() {
		var err error
		link, err = peer.Dial()
		dialled <- err
	}()
	testkit.Eventually(g.t, "the peer to be held", func() bool { return g.server.Stats().Routes[0].Held == 1 })
	release()
	must.Succeed(g.t, <-dialled)
	g.t.Cleanup(func() { link.Close() })
	return link
}

func (g *gateway) closed(reason proxy.Reason) (count uint64) {
	for _, route := range g.server.Stats().Routes {
		count += route.Closed[reason]
	}
	return count
}

func (g *gateway) waitClosed(reason proxy.Reason, count uint64) {
	g.t.Helper()
	for deadline := time.Now().Add(testkit.Patience); g.closed(reason) != count; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatalf("want %d closed as %s; have %+v", count, reason, g.server.Stats())
		}
	}
}

func expect(t testing.TB, link *testkit.Link, want []byte) {
	t.Helper()
	if got, err := link.Receive(); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %.60q (%d bytes), %v; want %.60q (%d bytes)", got, len(got), err, want, len(want))
	}
}

// expectClose requires the next thing on a link to be its end, which on a
// WebSocket must be a close frame with this code. It returns the frame's text.
func expectClose(t testing.TB, link *testkit.Link, code int) string {
	t.Helper()
	defer link.Close()
	message, err := link.Receive()
	if closed, ok := errors.AsType[*websocket.CloseError](err); ok && closed.Code == code {
		return closed.Text
	}
	if err == nil || link.WS != nil {
		t.Fatalf("got %.60q, %v; want close code %d", message, err, code)
	}
	return ""
}

// eachBackend runs a test in parallel over every backend protocol.
func eachBackend(t *testing.T, options testkit.HopOptions, test func(*testing.T, *gateway)) {
	t.Parallel()
	for _, protocol := range backendProtocols {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			test(t, startGateway(t, protocol, options))
		})
	}
}

var (
	echoing = testkit.HopOptions{RejectDuplicates: true}
	manual  = testkit.HopOptions{Manual: true}
)
