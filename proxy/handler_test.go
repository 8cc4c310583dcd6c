package proxy_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

type handlerFunc func(context.Context, *proxy.Conn) error

func (f handlerFunc) ServeConn(ctx context.Context, conn *proxy.Conn) error { return f(ctx, conn) }

// copier joins the peer to a backend, and ignores being told to stop.
func copier(handshake func(context.Context, net.Conn, string) error) handlerFunc {
	return func(ctx context.Context, conn *proxy.Conn) error {
		conn.SetNode("exec-1")
		backend, err := conn.DialBackend(ctx, handshake)
		if err != nil {
			return err
		}
		go func() { _, _ = io.Copy(conn, backend) }()
		_, _ = io.Copy(backend, conn)
		return nil
	}
}

func handledRoute(handler proxy.Handler, backends ...string) proxy.Route {
	return proxy.Route{Host: meshName, Backends: backends, Handler: handler}
}

func TestAHandlerGetsFailoverHoldingAndAccounting(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		g.apply(handledRoute(copier(nil), testkit.FreeAddr(t), address))
		peer := g.greet(meshName)
		g.waitHeld(1)
		backend := hopAt(t, address).acceptHello(meshName)
		converse(t, peer, backend)
		peer.Close()
		line := g.closed(proxy.ReasonPeerClosed)
		line.expect(t, "node", "exec-1")
		line.expect(t, "backend_local", backend.RemoteAddr().String())
		expectEnd(t, backend)
		testkit.Eventually(t, "exact counts", func() bool {
			r := g.route(meshName)
			return r.BytesToPeer == 4 && r.BytesToBackend == uint64(len(hello(meshName))+4) && r.Active+r.Held == 0
		})
	})
}

func TestAFailedHandshakeMovesOnUnlessThePeerIsToBlame(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		unfit, fit := newHop(t), newHop(t)
		failAtUnfit := func(err error) proxy.Handler {
			return copier(func(_ context.Context, _ net.Conn, address string) error {
				if address == unfit.addr {
					return err
				}
				return nil
			})
		}
		g.apply(handledRoute(failAtUnfit(&proxy.CloseError{Reason: proxy.ReasonProtocolError}), unfit.addr, fit.addr))
		g.greet(meshName)
		g.closed(proxy.ReasonProtocolError)

		g.apply(handledRoute(failAtUnfit(errors.New("unknown authority")), unfit.addr, fit.addr))
		g.link(meshName, fit)
		g.apply(handledRoute(failAtUnfit(errors.New("unknown authority")), unfit.addr))
		g.greet(meshName)
		g.closed(proxy.ReasonNoBackend).expect(t, "detail", unfit.addr, "unknown authority")
	})
}

func TestAHandlerIsUnderTheTimeouts(t *testing.T) {
	t.Parallel()
	neverAdmits := handlerFunc(func(ctx context.Context, _ *proxy.Conn) error { <-ctx.Done(); return nil })
	awaitsGreeting := copier(func(_ context.Context, backend net.Conn, _ string) error {
		_, err := backend.Read(make([]byte, 1))
		return err
	})
	for reason, c := range map[proxy.Reason]struct {
		handler proxy.Handler
		shorten func(*proxy.Timeouts)
	}{
		proxy.ReasonHelloTimeout:  {neverAdmits, func(t *proxy.Timeouts) { t.Hello = brief }},
		proxy.ReasonBackendSilent: {awaitsGreeting, func(t *proxy.Timeouts) { t.BackendReply = brief }},
		proxy.ReasonIdle:          {copier(nil), func(t *proxy.Timeouts) { t.Idle = brief }},
	} {
		t.Run(string(reason), func(t *testing.T) {
			onBothEngines(t, func(t *testing.T, g *gateway) {
				c.shorten(&g.config.Timeouts)
				g.apply(handledRoute(c.handler, newHop(t).addr))
				g.reachRoute(t).expect(t, "reason", string(reason))
			})
		})
	}
}

// reachRoute returns the closing line of a peer that was routed. On a busy
// machine, a short hello timeout can pass before that, so it tries again.
func (g *gateway) reachRoute(t *testing.T) (line logLine) {
	t.Helper()
	testkit.Eventually(t, "a peer to reach its route", func() bool {
		peer := g.dial()
		_, _ = peer.Write(hello(meshName))
		expectEnd(t, peer)
		testkit.Eventually(t, "its closing line", func() bool {
			lines := g.log.find("connection closed", "peer", peer.LocalAddr().String())
			if len(lines) > 0 {
				line = lines[len(lines)-1]
			}
			return len(lines) > 0
		})
		return line["route"] == meshName
	})
	return line
}

func TestOnlyAdmittedHandlersCountAgainstTheLimit(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h, mayGoOn := newHop(t), make(chan struct{})
		g.config.Limits.MaxConnections = 1
		g.apply(handledRoute(copier(nil), h.addr), proxy.Route{Host: "slow", Handler: handlerFunc(func(_ context.Context, conn *proxy.Conn) error {
			<-mayGoOn
			return conn.Admit()
		})})
		g.greet("slow")
		testkit.Eventually(t, "the slow peer to be routed", func() bool { return g.route("slow").Active == 1 })
		time.Sleep(brief)
		g.link(meshName, h)
		expectAlert(t, g.greet(meshName), tlsutil.AlertInternalError)
		close(mayGoOn)
		testkit.Eventually(t, "the slow peer to be refused", func() bool { return g.route("slow").Closed[proxy.ReasonOverLimit] == 1 })
	})
}

func TestPlaintextListener(t *testing.T) {
	showsPeer := handlerFunc(func(_ context.Context, conn *proxy.Conn) error {
		method := make([]byte, 4)
		_, _ = conn.Read(method)
		_, err := io.WriteString(conn, string(method)+conn.Info().Route+" from "+conn.Info().Peer.Addr().String())
		return err
	})
	request := func(host string, headers ...string) string {
		return strings.Join(append([]string{"GET / HTTP/1.1", "Host: " + host}, headers...), "\r\n") + "\r\n\r\n"
	}
	cases := []struct {
		listener   int
		sent, want string
	}{
		{0, request("MESH.example.com:8080"), "GET mesh.example.com from 127.0.0.1"},
		{0, request("203.0.113.7"), "GET 203.0.113.7 from 127.0.0.1"},
		{0, request(meshName, "X-Forwarded-For: 198.51.100.9"), "from 127.0.0.1"},
		{1, request(meshName, "X-Forwarded-For: 10.9.9.9, 198.51.100.9", "X-Forwarded-For: 127.0.0.2"), "from 198.51.100.9"},
		{1, request(meshName, `Forwarded: for=junk, proto=https;For="[2001:db8::9]:4711"`), "from 2001:db8::9"},
		{1, request(meshName, "Forwarded: for=10.9.9.9", "X-Forwarded-For: 198.51.100.9"), "HTTP/1.1 400"},
		{1, request(meshName, "X-Forwarded-For: unknown"), "HTTP/1.1 400"},
		{0, request("tls-only"), "HTTP/1.1 403"},
		{0, request("passthrough"), "HTTP/1.1 403"},
		{0, request("other"), "HTTP/1.1 404"},
		{0, request(meshName, "Host: tls-only"), "HTTP/1.1 400"},
		{0, request(meshName, "Cookie: "+strings.Repeat("a", 17<<10)), "HTTP/1.1 431"},
		{0, string(hello(meshName)), "use ws://"},
	}
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Listeners = []proxy.Listener{
			{Address: "127.0.0.1:0", Plaintext: true},
			{Address: "127.0.0.1:0", Plaintext: true, TrustForwardedFrom: prefixes("127.0.0.0/8")},
		}
		g.apply(proxy.Route{Host: meshName, Handler: showsPeer, AllowPlaintext: true},
			proxy.Route{Host: "203.0.113.7", Handler: showsPeer, AllowPlaintext: true},
			proxy.Route{Host: "tls-only", Handler: showsPeer}, routeTo("passthrough"))
		for _, c := range cases {
			peer := dial(t, g.Addrs()[c.listener].String())
			send(t, peer, []byte(c.sent))
			if got, _ := io.ReadAll(peer); !strings.Contains(string(got), c.want) {
				t.Errorf("%.90q got %q, want %q", c.sent, got, c.want)
			}
			peer.Close()
		}
	})
}

func TestAHandlersReasonOutlastsALaterTimeout(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		g.config.Timeouts.Hello = brief
		g.apply(handledRoute(handlerFunc(func(ctx context.Context, _ *proxy.Conn) error {
			<-ctx.Done()
			return &proxy.CloseError{Reason: proxy.ReasonNodeDenied}
		}), newHop(t).addr))
		g.reachRoute(t).expect(t, "reason", string(proxy.ReasonNodeDenied))
	})
}

func TestAPanicInAHandlerEndsOnlyItsConnection(t *testing.T) {
	panicsOnceOpen := handlerFunc(func(ctx context.Context, conn *proxy.Conn) error {
		_, _ = io.ReadFull(conn, make([]byte, len(hello("faulty"))))
		_, _ = conn.DialBackend(ctx, nil)
		panic("out of range")
	})
	panicsInHandshake := copier(func(context.Context, net.Conn, string) error { panic("out of range") })
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		peer, backend := g.link(meshName, h)
		for _, handler := range []proxy.Handler{panicsOnceOpen, panicsInHandshake} {
			g.apply(routeTo(meshName, h.addr), proxy.Route{Host: "faulty", Backends: []string{h.addr}, Handler: handler})
			expectReset(t, g.greet("faulty"))
			expectReset(t, h.accept())
		}
		converse(t, peer, backend)
		line := g.closed(proxy.ReasonInternalError)
		line.expect(t, "level", "ERROR")
		line.expect(t, "detail", "out of range")
		g.log.find("panic while serving a connection", "panic", "out of range")[0].expect(t, "stack", "handler_test.go")
		if r := g.route("faulty"); r.Closed[proxy.ReasonInternalError] != 2 || r.Active != 0 || g.Stats().Admitted != 1 {
			t.Errorf("the route is %+v", r)
		}
	})
}
