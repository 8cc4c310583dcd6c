package proxy_test

import (
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
)

func unixPair(t *testing.T) (ends [2]*net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "link")
		conn, err := net.FileConn(file)
		if file.Close(); err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(patience))
		t.Cleanup(func() { conn.Close() })
		ends[i] = conn.(*net.UnixConn)
	}
	return ends
}

// successor returns a server that has g's listeners and configuration, and has not started.
func (g *gateway) successor(t *testing.T) *gateway {
	t.Helper()
	files, err := g.ListenerFiles()
	if err != nil {
		t.Fatal(err)
	}
	next := newGateway(t, proxy.Options{Listen: func(key string) (net.Listener, error) {
		defer files[key].Close()
		return net.FileListener(files[key])
	}})
	next.config = g.config
	next.apply(g.config.Routes...)
	return next
}

// handOff moves g to a successor. With a verdict, the successor gets everything and is then given up.
func (g *gateway) handOff(t *testing.T, verdict error) *gateway {
	t.Helper()
	next := g.successor(t)
	return g.moveTo(t, next, g.HandOff, next.TakeOver, verdict)
}

type moveFunc func(socket *net.UnixConn, commit func() error) (int, error)

func (g *gateway) moveTo(t *testing.T, next *gateway, save, load moveFunc, verdict error) *gateway {
	t.Helper()
	link, received := unixPair(t), make(chan error, 1)
	go func() {
		_, err := load(link[1], func() error { return verdict })
		received <- err
	}()
	_, err := save(link[0], func() error {
		err := <-received
		if err != nil {
			next.Close()
		}
		return err
	})
	if !errors.Is(err, verdict) {
		t.Fatalf("the hand-off gave %v", err)
	}
	if verdict != nil {
		return g
	}
	next.Start()
	return next
}

func startTuned(t *testing.T) *gateway {
	t.Parallel()
	g := newGateway(t, proxy.Options{})
	g.Start()
	return g
}

func TestEveryStageSurvivesHandOffsAndRollbacks(t *testing.T) {
	t.Run("whole", func(t *testing.T) { moveEveryStage(t, (*gateway).handOff) })
	t.Run("pre-copied", func(t *testing.T) {
		moveEveryStage(t, func(g *gateway, t *testing.T, verdict error) *gateway { return g.precopy(t)(verdict) })
	})
}

func moveEveryStage(t *testing.T, handOff func(*gateway, *testing.T, error) *gateway) {
	g, h, heldAddr := startTuned(t), newHop(t), testkit.FreeAddr(t)
	g.config.Listeners = append(g.config.Listeners, proxy.Listener{Address: "127.0.0.1:0", AcceptProxyFrom: prefixes("127.0.0.0/8")})
	g.apply(routeTo(meshName, h.addr), routeTo("held", heldAddr))

	fullPeer, fullBackend := g.link(meshName, h)
	up, down := fill(t, fullPeer), fill(t, fullBackend)
	halfPeer, halfBackend := g.link(meshName, h)
	_ = halfPeer.CloseWrite()
	expectEOF(t, halfBackend)
	held, silent, midHello, midHeader := g.greet("held"), g.dial(), g.dial(), dial(t, g.Addrs()[1].String())
	send(t, midHello, hello(meshName)[:100])
	send(t, midHeader, proxyV1("198.51.100.9")[:10])
	g.waitHeld(1)
	g.waitConnections(6)

	for _, verdict := range []error{io.ErrUnexpectedEOF, nil, nil, io.ErrUnexpectedEOF, nil} {
		before, old := g.Connections(), g
		if g = handOff(g, t, verdict); g != old {
			if err := old.Shutdown(t.Context()); err != nil || len(old.log.find("connection closed", "", "")) > 0 {
				t.Fatalf("the old server closed a connection (%v)", err)
			}
		}
		for i, after := range g.Connections() {
			if was := before[i]; after.ID != was.ID || after.Peer != was.Peer || after.BytesToPeer < was.BytesToPeer || after.Started.Sub(was.Started).Abs() > time.Second {
				t.Fatalf("%+v became %+v", was, after)
			}
		}
	}

	expect(t, fullBackend, up)
	expect(t, fullPeer, down)
	send(t, halfBackend, []byte("late"))
	halfBackend.Close()
	expect(t, halfPeer, []byte("late"))
	expectEOF(t, halfPeer)
	g.closed(proxy.ReasonPeerClosed).expect(t, "id", "2")
	testkit.Eventually(t, "the counters to have come along", func() bool {
		return g.route(meshName).BytesToPeer == uint64(len(down)+12) && g.route(meshName).Dials.Count == 2
	})

	converse(t, held, hopAt(t, heldAddr).acceptHello("held"))
	for peer, rest := range map[*net.TCPConn][]byte{
		silent:    hello(meshName),
		midHello:  hello(meshName)[100:],
		midHeader: append(proxyV1("198.51.100.9")[10:], hello(meshName)...),
	} {
		send(t, peer, rest)
		converse(t, peer, h.acceptHello(meshName))
	}
	g.link(meshName, h)
	g.waitConnections(6)
	var ids []uint64
	for _, c := range g.Connections() {
		ids = append(ids, c.ID)
	}
	if !reflect.DeepEqual(ids, []uint64{1, 3, 4, 5, 6, 7}) || g.Stats().Admitted != 6 {
		t.Errorf("the IDs are %v, and %d are admitted", ids, g.Stats().Admitted)
	}
}

func TestMoreConnectionsThanOneMessageHolds(t *testing.T) {
	g := startTuned(t)
	h := g.serve()
	var links [][2]net.Conn
	for range 130 {
		peer, backend := g.link(meshName, h)
		links = append(links, [2]net.Conn{peer, backend})
	}
	g.handOff(t, nil)
	g.Close()
	for _, link := range links {
		converse(t, link[0], link[1])
	}
}

func TestTheSuccessorsConfigurationApplies(t *testing.T) {
	g := startTuned(t)
	peer, _ := g.link(meshName, g.serve())
	g.config.Routes, g.config.Timeouts.Drain = nil, brief
	next := g.handOff(t, nil)
	expectEnd(t, peer)
	next.closed(proxy.ReasonRouteRemoved)
}

func TestHandledConnectionsStayAndCloseOverDrain(t *testing.T) {
	g, h := startTuned(t), newHop(t)
	g.apply(handledRoute(copier(nil), h.addr))
	first, _ := g.link(meshName, h)
	second, _ := g.link(meshName, h)
	g.handOff(t, nil).link(meshName, h)

	done := make(chan error)
	go func() { done <- g.Shutdown(t.Context()) }()
	g.closed(proxy.ReasonShutdown)
	g.waitConnections(1)
	first.Close()
	second.Close()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
}

func TestThePortableEngineCannotHandOff(t *testing.T) {
	g := newGateway(t, proxy.Options{Portable: true})
	g.Start()
	if _, err := g.HandOff(unixPair(t)[0], nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Fatalf("got %v", err)
	}
}

func TestTheSuccessorKnowsWhichBackendsToAvoid(t *testing.T) {
	g, downAddr, silent, good := startTuned(t), testkit.FreeAddr(t), newHop(t), newHop(t)
	g.config.Timeouts.BackendReply = brief
	g.apply(routeTo(meshName, downAddr, silent.addr, good.addr))
	g.greet(meshName)
	g.closed(proxy.ReasonBackendSilent)

	g.config.Timeouts.BackendReply = patience
	next := g.handOff(t, nil)
	if b := next.route(meshName).Backends[0]; b.Up || b.LastError == "" {
		t.Errorf("the backend that was down is %+v", b)
	}
	next.link(meshName, good)
	hopAt(t, downAddr)
	testkit.Eventually(t, "a probe to find the backend", func() bool { return next.route(meshName).Backends[0].Up })
}
