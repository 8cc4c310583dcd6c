package relay

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/proxy"
)

const upgradeRequest = "GET / HTTP/1.1\r\nHost: " + meshHost + "\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
	"Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n"

// ask sends raw bytes as a verified peer, and returns the status of the answer.
func (g *gateway) ask(request string) int {
	g.t.Helper()
	peer := g.peer("exec")
	conn, err := tls.Dial("tcp", peer.Address, peer.Cert.ClientConfig(meshHost))
	must.Succeed(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	must.Succeed(g.t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(conn, request)
	must.Succeed(g.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must.Succeed(g.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func upgradeWith(old, replacement string) string {
	return strings.Replace(upgradeRequest, old, replacement, 1)
}

func (g *gateway) expectRefusal(peer testkit.Peer, answer string, reason proxy.Reason, detail string) {
	g.t.Helper()
	before := g.closed(reason)
	if _, err := peer.Dial(); err == nil || !strings.Contains(err.Error(), answer) {
		g.t.Fatalf("got %v, want %q", err, answer)
	}
	g.waitClosed(reason, before+1)
	testkit.Eventually(g.t, "a refusal that says "+detail, func() bool {
		return slices.ContainsFunc(g.server.Stats().Refusals, func(r proxy.Refusal) bool { return strings.Contains(r.CloseError.Detail, detail) })
	})
}

func TestUpgradeRequests(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	header := func(lines string) string { return upgradeWith("\r\n\r\n", "\r\n"+lines+"\r\n\r\n") }
	for _, test := range []struct {
		request string
		status  int
	}{
		{upgradeWith("GET", "POST"), 405},
		{upgradeWith("HTTP/1.1", "HTTP/1.0"), 400},
		{upgradeWith("websocket", "h2c"), 400},
		{upgradeWith("13", "8"), 426},
		{upgradeWith("dGhl", ""), 400},
		{header("Content-Length: 5"), 400},
		{header("Transfer-Encoding: chunked"), 400},
		{header("Host: " + otherHost), 400},
		{header("X-Long: " + strings.Repeat("a", maxHead)), 431},
		{"GET /" + strings.Repeat("a", maxHead), 431},
		{"\x05\x00\x01{", 400},
		{upgradeWith(meshHost, otherHost), 421},
		{upgradeWith("GET /", "GET https://"+otherHost+"/"), 421},
		{header("Origin: https://" + otherHost + "\r\nUser-Agent: Mozilla/5.0"), 403},
	} {
		if got := g.ask(test.request); got != test.status {
			t.Errorf("%.300q: got %d, want %d", test.request, got, test.status)
		}
	}
	if g.hop.Links() > 0 {
		t.Error("a bad request reached the hop")
	}
	for _, request := range []string{
		upgradeWith(meshHost, "MESH.example.com.:443"),
		upgradeWith("Connection: Upgrade", "connection: keep-alive, upgrade"),
		strings.ReplaceAll(upgradeRequest, "\r", ""),
		header("X-Long: " + strings.Repeat("a", maxHead/2)),
	} {
		if got := g.ask(request); got != http.StatusSwitchingProtocols {
			t.Errorf("%.300q: got %d", request, got)
		}
	}
}

func TestWhatTheHopIsAsked(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	claim := testkit.RouteUpdate("exec")
	g.ask(strings.Replace(upgradeWith("GET /", "GET /a%2Fb?c=d"), "\r\n\r\n", "\r\n"+
		"X-Token: secret\r\nAuthorization: Bearer b\r\nOrigin: https://balancer:8443\r\nConnection: x-leg\r\nX-Leg: 1\r\n"+
		"X-Forwarded-For: 10.9.9.9\r\nx_forwarded_for: 10.9.9.9\r\nForwarded: for=10.9.9.9\r\nX-Real-IP: 10.9.9.9\r\n"+
		"Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n", 1) + string(clientFrame(ws.OpBinary, true, string(claim))))
	atHop := g.hop.Accept()
	expect(t, atHop, claim)
	request := atHop.Request
	request.Header.Del(keyHeader)
	request.Header.Del(loopHeader) // Its value is random, and the test of loops shows that it is sent.
	var got strings.Builder
	must.Succeed(t, request.Header.Write(&got))
	want := "Authorization: Bearer b\r\nConnection: Upgrade\r\nOrigin: https://" + request.Host + "\r\n" +
		"Sec-Websocket-Version: 13\r\nUpgrade: websocket\r\nX-Forwarded-For: 127.0.0.1\r\nX-Token: secret\r\n"
	if got.String() != want || request.RequestURI != "/a%2Fb?c=d" {
		t.Errorf("the hop was asked for %s with\n%s", request.RequestURI, got.String())
	}
}

func TestBadCertificatesAreRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	good, stranger := g.peer("exec"), testkit.NewCA(t, "another").Node("exec")
	presenting := func(cert tls.Certificate) testkit.Peer {
		peer := good
		peer.TLS = good.Cert.ClientConfig(meshHost)
		peer.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
		return peer
	}
	expired := g.ca.Issue(pki.Request{NodeIDs: []string{"exec"}, NotAfter: time.Now().Add(-time.Hour)})
	distrustful := good
	distrustful.Cert = good.Cert.Trusting(stranger.CA)
	g.expectRefusal(presenting(tls.Certificate{}), "bad certificate", proxy.ReasonBadCertificate, "sent no certificate")
	g.expectRefusal(presenting(stranger.TLS), "unknown certificate authority", proxy.ReasonBadCertificate, "unknown authority")
	g.expectRefusal(presenting(expired.TLS), "expired", proxy.ReasonBadCertificate, "CN=exec: x509: certificate has expired")
	for _, refused := range g.server.Stats().Refusals {
		if named := refused.Node == "exec"; named != strings.Contains(refused.CloseError.Detail, "expired") {
			t.Errorf("only a certificate from the CA may name a node: %+v", refused)
		}
	}
	g.expectRefusal(distrustful, "unknown authority", proxy.ReasonBadCertificate, "does not accept the relay's")
	if _, err := g.plainPeer("exec").Dial(); err == nil || g.hop.Links() > 0 {
		t.Errorf("got %v, and %d links at the hop", err, g.hop.Links())
	}
}

func TestSessionsAreNotResumedPastAChangeOfCA(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	peer := g.peer("exec")
	peer.TLS = peer.Cert.ClientConfig(meshHost)
	peer.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	live := peer.Connect(t)
	g.block.ClientCA = testkit.CertFiles(t, testkit.NewCA(t, "next").Node("any")).CA
	g.apply()
	g.expectRefusal(peer, "bad certificate", proxy.ReasonBadCertificate, "none from client_ca")
	must.Succeed(t, live.Echo(1))
}

func TestStalledHandshakesTimeOut(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.timeouts.Hello = 2 * time.Second
	g.apply()
	peer := g.peer("exec")
	peer.Silent = true
	unclaimed := peer.Connect(t)

	// This one stalls in TLS, when it is asked for its certificate.
	socket, err := net.Dial("tcp", peer.Address)
	must.Succeed(t, err)
	defer socket.Close()
	stalling := peer.Cert.ClientConfig(meshHost)
	stalling.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		if status := g.ask("GET / HTTP/1.1\r\n"); status != http.StatusRequestTimeout {
			t.Errorf("half a request got %d", status)
		}
		g.waitClosed(proxy.ReasonHelloTimeout, 3)
		return nil, io.EOF
	}
	_ = tls.Client(socket, stalling).Handshake() // It fails by design.
	g.waitClosed(proxy.ReasonHelloTimeout, 3)
	_, err = unclaimed.Receive()
	must.Succeed(t, err)
	expectClose(t, unclaimed, websocket.ClosePolicyViolation)
}

func TestLimitRefusesBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "tcp", echoing)
	g.limits.MaxConnections = 1
	g.apply()
	g.peer("first").Connect(t)
	g.expectRefusal(g.peer("second"), "", proxy.ReasonOverLimit, "")
}

func TestPeerIsHeldUntilABackendIsUp(t *testing.T) {
	eachBackend(t, echoing, func(t *testing.T, g *gateway) {
		address := testkit.FreeAddr(t)
		g.backends[meshHost] = []string{testkit.FreeAddr(t), address}
		g.apply()
		held := func(count int) {
			testkit.Eventually(t, "peers to be held", func() bool { return g.server.Stats().Routes[0].Held == count })
		}
		peer := g.peer("exec")
		impatient, err := tls.Dial("tcp", peer.Address, peer.Cert.ClientConfig(meshHost))
		must.Succeed(t, err)
		_, err = io.WriteString(impatient, upgradeRequest)
		must.Succeed(t, err)
		held(1)
		impatient.Close()
		g.waitClosed(proxy.ReasonPeerClosed, 1)

		served := make(chan error, 1)
		go func() {
			link, err := peer.Dial()
			if err == nil {
				defer link.Close()
				err = link.Echo(100)
			}
			served <- err
		}()
		held(1)
		g.startHop(testkit.HopOptions{Address: address})
		must.Succeed(t, <-served)
	})
}

func TestBackendCertificateIsVerified(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"wss", "tls"} {
		g := startGateway(t, protocol, echoing)
		stranger := testkit.NewCA(t, "another").Node("hop", "127.0.0.1")
		named := g.startHop(testkit.HopOptions{Cert: g.ca.Node("hop", "hop-a")})
		foreign := g.startHop(testkit.HopOptions{Cert: stranger})
		for detail, hop := range map[string]*testkit.Hop{"unknown authority": foreign, "cannot validate certificate for 127.0.0.1": named} {
			g.backends[meshHost] = []string{hop.Addr}
			g.apply()
			g.expectRefusal(g.peer("exec"), "503", proxy.ReasonNoBackend, detail)
		}
		g.backends[meshHost], g.block.BackendServerName = []string{foreign.Addr, named.Addr}, "hop-a"
		g.apply()
		must.Succeed(t, g.peer("exec").Connect(t).Echo(100))
	}
}

func TestWrongBackendProtocolIsExplained(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "tcp", echoing)
	for protocol, detail := range map[string]string{"ws": "for a tcp-listener", "wss": "does not speak TLS", "tls": "does not speak TLS"} {
		g.block.BackendProtocol = protocol
		g.apply()
		g.expectRefusal(g.peer("exec"), "503", proxy.ReasonNoBackend, detail)
	}
}

func TestHopsRefusalOfTheRequestGoesToThePeer(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "ws", echoing)
	picky := httptest.NewServer(http.NotFoundHandler())
	defer picky.Close()
	g.backends[meshHost] = []string{picky.Listener.Addr().String(), g.hop.Addr}
	g.apply()
	for range 2 { // The second finds the order of the backends unchanged.
		g.expectRefusal(g.peer("exec"), "404", proxy.ReasonProtocolError, "check the path")
	}
}

func TestSilentBackendIsGivenUpOn(t *testing.T) {
	eachBackend(t, echoing, func(t *testing.T, g *gateway) {
		frozen, err := net.Listen("tcp", "127.0.0.1:0")
		must.Succeed(t, err)
		defer frozen.Close()
		g.backends[meshHost], g.timeouts.BackendReply = []string{frozen.Addr().String()}, 2*time.Second
		g.apply()
		g.expectRefusal(g.peer("exec"), "", proxy.ReasonBackendSilent, frozen.Addr().String())

		g.backends[meshHost] = []string{frozen.Addr().String(), g.hop.Addr}
		g.apply()
		testkit.Eventually(t, "a redial to reach the other backend", func() bool {
			link, err := g.peer("exec").Dial()
			return err == nil && link.Close() == nil
		})
	})
}

// A ws-listener is such a backend: it finishes TLS, and waits for a request.
func TestTLSBackendThatNeverGreetsIsGivenUpOn(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "tls", echoing)
	mute := testkit.StartHop(t, testkit.HopOptions{Cert: g.ca.Node("hop", "127.0.0.1")})
	g.backends[meshHost], g.timeouts.BackendReply = []string{mute.Addr}, 2*time.Second
	g.apply()
	peer := g.peer("exec")
	peer.Silent = true
	if link, err := peer.Dial(); err == nil { // It fails if even TLS took too long.
		defer link.Close()
	}
	g.waitClosed(proxy.ReasonBackendSilent, 1)

	g.backends[meshHost] = []string{mute.Addr, g.hop.Addr}
	g.apply()
	testkit.Eventually(t, "a redial to reach the other backend", func() bool {
		link, err := g.peer("exec").Dial()
		return err == nil && link.Close() == nil
	})
}

func TestBackendThatClosesWithoutAGreetingIsPassedOver(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "tcp", echoing)
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer mute.Close()
	g.backends[meshHost] = []string{mute.Addr().String(), g.hop.Addr}
	g.apply()
	hangUp := func() {
		if conn, err := mute.Accept(); err == nil {
			conn.Close()
		}
	}
	peer := g.peer("exec")
	peer.Silent = true
	first := peer.Connect(t)
	hangUp()
	if text := expectClose(t, first, websocket.CloseGoingAway); text != "backend_silent" {
		t.Errorf("the text is %q", text)
	}
	go hangUp()
	must.Succeed(t, g.peer("exec").Connect(t).Echo(1))
}

func TestHeldPeerFollowsAReloadToAnotherKindOfHop(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", echoing)
	g.backends[meshHost] = []string{testkit.FreeAddr(t)}
	g.apply()
	link := g.whileHeld(g.peer("exec"), func() {
		g.block.BackendProtocol = "tcp"
		g.backends[meshHost] = []string{g.startHop(echoing).Addr}
		g.apply()
	})
	must.Succeed(t, link.Echo(100))
	must.Succeed(t, link.Send(testkit.DataMessage(65536)))
	expectClose(t, link, websocket.CloseMessageTooBig)
}
