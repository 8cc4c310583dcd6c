package proxy_test

import (
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/proxy"
)

// otherEnd finds this process's descriptor for the far end of conn.
func otherEnd(t *testing.T, conn net.Conn) int {
	text := func(addr unix.Sockaddr, _ error) string {
		if v4, ok := addr.(*unix.SockaddrInet4); ok {
			return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), uint16(v4.Port)).String()
		}
		return ""
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if text(unix.Getsockname(fd)) == conn.RemoteAddr().String() && text(unix.Getpeername(fd)) == conn.LocalAddr().String() {
			return fd
		}
	}
	t.Fatal("the gateway's socket was not found")
	return 0
}

func expectTuned(t *testing.T, ends ...net.Conn) {
	t.Helper()
	for _, end := range ends {
		fd := otherEnd(t, end)
		for name, option := range map[string][3]int{
			"protocol":     {unix.SOL_SOCKET, unix.SO_PROTOCOL, unix.IPPROTO_TCP},
			"keepalive":    {unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
			"idle":         {unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15},
			"interval":     {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 5},
			"user timeout": {unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 45000},
			"no delay":     {unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		} {
			if got, err := unix.GetsockoptInt(fd, option[0], option[1]); got != option[2] {
				t.Errorf("%s is %d (%v), want %d", name, got, err, option[2])
			}
		}
	}
}

func TestSocketOptionsAreReallyApplied(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := g.serve()
		peer, backend := g.link(meshName, h)
		expectTuned(t, peer, backend)
		g.apply(handledRoute(copier(nil), h.addr))
		peer, backend = g.link(meshName, h)
		expectTuned(t, peer, backend)
	})
}

func TestAPeerQueuedOnAnInheritedListenerGetsTheOptionsToo(t *testing.T) {
	var plain net.ListenConfig
	plain.SetMultipathTCP(false)
	inherited, err := plain.Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	peer := dial(t, inherited.Addr().String())
	send(t, peer, hello(meshName))
	g := newGateway(t, proxy.Options{Listen: func(string) (net.Listener, error) { return inherited, nil }})
	h := g.serve()
	g.Start()
	expectTuned(t, peer, h.acceptHello(meshName))
}

func TestAnIdleConnectionCostsTwoDescriptorsAndNoGoroutine(t *testing.T) {
	const links = 50
	descriptors := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	g := newGateway(t, proxy.Options{})
	h := g.serve()
	g.Start()
	// The server's ticker may not have opened its descriptor yet.
	descriptorsBefore, goroutinesBefore := descriptors()+1, runtime.NumGoroutine()
	for i := range links {
		peer, backend := g.link(meshName, h)
		if i == 0 {
			expect(t, backend, fill(t, peer))
		}
	}
	testkit.Eventually(t, "only the sockets to remain", func() bool {
		return descriptors() <= descriptorsBefore+4*links && runtime.NumGoroutine() <= goroutinesBefore
	})
}

// The user timeout is cut short on the gateway's own sockets, which
// TestSocketOptionsAreReallyApplied finds at its full length.
func TestABlackHoledLegClosesBoth(t *testing.T) {
	t.Parallel()
	testkit.Program(t, "nft")
	if !testkit.InNamespace(t) {
		return
	}
	for _, portable := range []bool{false, true} {
		g := newGateway(t, proxy.Options{Portable: portable})
		g.Start()
		h := g.serve()
		for _, reason := range []proxy.Reason{proxy.ReasonPeerReset, proxy.ReasonBackendReset} {
			lost, other := g.link(meshName, h)
			if reason == proxy.ReasonBackendReset {
				lost, other = other, lost
			}
			time.Sleep(brief)
			fd := otherEnd(t, lost)
			from, to := strconv.Itoa(lost.LocalAddr().(*net.TCPAddr).Port), strconv.Itoa(lost.RemoteAddr().(*net.TCPAddr).Port)
			testkit.OwnNamespace(t).Run("nft", "add table inet hole; add chain inet hole in { type filter hook input priority 0; }; add rule inet hole in tcp sport "+from+" tcp dport "+to+" drop")
			for option, value := range map[int]int{unix.TCP_USER_TIMEOUT: 500, unix.TCP_KEEPINTVL: 1, unix.TCP_KEEPIDLE: 1} {
				if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value); err != nil {
					t.Fatal(err)
				}
			}
			expectReset(t, other)
			g.closed(reason).expect(t, "detail", "timed out")
		}
	}
}

// blackHole returns the address of a listener whose queue is full, so that it drops every SYN.
func blackHole(t *testing.T) string {
	h := newHop(t)
	raw, _ := h.listener.SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), 0) })
	dial(t, h.addr)
	return h.addr
}

func TestDialTimeoutFailsOver(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		h := newHop(t)
		g.config.Timeouts.Dial = time.Second
		for _, handler := range []proxy.Handler{nil, copier(nil)} {
			g.apply(handledRoute(handler, blackHole(t), h.addr))
			converse(t, g.greet(meshName), h.acceptHello(meshName))
			if first := g.route(meshName).Backends[0]; first.Up || first.LastError != "no answer within the dial timeout" {
				t.Errorf("the first backend is %+v", first)
			}
		}
	})
}

func TestADialToARemovedBackendIsAbandoned(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		for _, handler := range []proxy.Handler{nil, copier(nil)} {
			hole, h := blackHole(t), newHop(t)
			g.apply(handledRoute(handler, hole))
			peer := g.greet(meshName)
			testkit.Eventually(t, "the dial to begin", func() bool { return g.route(meshName).Backends[0].Active == 1 })
			g.apply(handledRoute(handler, h.addr))
			converse(t, peer, h.acceptHello(meshName))
		}
	})
}

func TestAListenerThatTheEngineRefusesFailsTheWholeApply(t *testing.T) {
	t.Parallel()
	refused, h := testkit.FreeAddr(t), newHop(t)
	g := newGateway(t, proxy.Options{Listen: func(address string) (net.Listener, error) {
		listener, err := net.Listen("tcp", address)
		if address == refused {
			listener = struct{ net.Listener }{listener} // It has no descriptor to watch.
		}
		return listener, err
	}})
	g.apply(routeTo(meshName, h.addr))
	g.Start()
	if err := g.Apply(proxy.Config{Listeners: []proxy.Listener{{Address: refused}}}); err == nil || !strings.Contains(err.Error(), refused) {
		t.Fatalf("got %v", err)
	}
	g.link(meshName, h)
}

func TestAHeldPeerThatGivesUpDuringADialIsNoticed(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		hole := blackHole(t)
		g.config.Timeouts.Dial, g.config.Timeouts.BackendWait = brief, 0
		g.apply(routeTo(meshName, hole))
		g.greet(meshName)
		g.closed(proxy.ReasonNoBackend)

		g.config.Timeouts.Dial, g.config.Timeouts.BackendWait = time.Hour, time.Hour
		g.apply(routeTo(meshName, hole))
		peer := g.greet(meshName)
		testkit.Eventually(t, "the peer to be held", func() bool { return g.route(meshName).Held == 1 })
		peer.Close()
		g.closed(proxy.ReasonPeerClosed).expect(t, "detail", "gave up")
		g.waitConnections(0)
	})
}

func TestAPeerThatFinishedBeforeItWasHeldIsNoticedDuringADial(t *testing.T) {
	onBothEngines(t, func(t *testing.T, g *gateway) {
		down, slow := blackHole(t), blackHole(t)
		g.config.Timeouts.Dial, g.config.Timeouts.BackendWait = brief, 0
		g.apply(routeTo(meshName, down))
		g.greet(meshName)
		g.closed(proxy.ReasonNoBackend)

		g.config.Timeouts.Dial, g.config.Timeouts.BackendWait = time.Hour, time.Hour
		g.apply(routeTo(meshName, slow, down))
		g.greet(meshName).Close()
		testkit.Eventually(t, "the dial to begin", func() bool { return g.route(meshName).Backends[0].Active == 1 })
		g.apply(routeTo(meshName, down))
		g.closed(proxy.ReasonPeerClosed).expect(t, "detail", "gave up")
	})
}
