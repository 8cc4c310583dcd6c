package proxy_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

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
	snapshot, thaw, err := g.Freeze()
	must.Succeed(t, err)
	for i := range snapshot.Connections { // Each process has descriptors of its own.
		conn := &snapshot.Connections[i]
		sockets := conn.Sockets()
		sockets[0] = must.Get(unix.FcntlInt(uintptr(sockets[0]), unix.F_DUPFD_CLOEXEC, 0))
		if conn.Pair.Forwarding {
			sockets[1] = must.Get(unix.FcntlInt(uintptr(sockets[1]), unix.F_DUPFD_CLOEXEC, 0))
		}
		copy(conn.Sockets(), sockets)
	}
	must.Succeed(t, next.Restore(snapshot))
	if verdict != nil {
		next.Close()
		thaw(false)
		return g
	}
	thaw(true)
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
		if g = g.handOff(t, verdict); g != old {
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

func TestLinksOutliveTheServerThatHandedThemOff(t *testing.T) {
	g := startTuned(t)
	peer, backend := g.link(meshName, g.serve())
	g.handOff(t, nil)
	g.Close()
	converse(t, peer, backend)
	down := fill(t, backend)
	expect(t, peer, down)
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
	if _, _, err := g.Freeze(); err == nil {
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

func TestStreamsCrossHandOffsWhole(t *testing.T) {
	g := startTuned(t)
	h, stop, done := g.serve(), make(chan struct{}), make(chan bool)
	const links = 8
	for seed := range uint64(links) {
		from, to := g.link(meshName, h)
		if seed%2 == 1 {
			from, to = to, from
		}
		var sent bytes.Buffer
		wrote := make(chan struct{})
		go func() {
			defer close(wrote)
			defer from.Close()
			sizes, content := rand.New(rand.NewPCG(seed, 0)), rand.NewChaCha8([32]byte{byte(seed)})
			for {
				select {
				case <-stop:
					return
				case <-time.After(time.Millisecond):
					_, _ = io.CopyN(io.MultiWriter(from, &sent), content, 1+sizes.Int64N(8<<(2*seed))) // A failure shows below.
				}
			}
		}()
		go func() {
			got, err := io.ReadAll(to)
			<-wrote
			done <- err == nil && len(got) > 0 && bytes.Equal(got, sent.Bytes())
		}()
	}
	for i := range 12 {
		time.Sleep(5 * time.Millisecond)
		if old := g; i%3 == 2 {
			g.handOff(t, io.ErrUnexpectedEOF)
		} else {
			g = g.handOff(t, nil)
			old.Close()
		}
	}
	close(stop)
	for range links {
		if !<-done {
			t.Error("a stream did not arrive whole")
		}
	}
}

func TestKeptLinksWaitForRoutesThatAreStillExpected(t *testing.T) {
	g, h := startTuned(t), newHop(t)
	g.apply(routeTo(meshName, h.addr), routeTo("gone", h.addr))
	peer, backend := g.link(meshName, h)
	gone, _ := g.link("gone", h)

	// Meanwhile the catch-all would be the match, and would deny both.
	g.config.Routes = []proxy.Route{{Host: "*", Backends: []string{newHop(t).addr}, AllowFrom: prefixes("203.0.113.0/24")}}
	g.config.RoutesPending, g.config.Timeouts.Drain = true, 0
	next := g.handOff(t, nil)
	time.Sleep(brief)
	converse(t, peer, backend)

	next.config.RoutesPending = false
	next.apply(routeTo(meshName, h.addr))
	expectEnd(t, gone)
	next.closed(proxy.ReasonRouteRemoved).expect(t, "route", "gone")
	converse(t, peer, backend)
}
