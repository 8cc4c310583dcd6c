package e2e

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// bareHop is a gateway whose one backend is a listener in the test's hands.
type bareHop struct {
	*testkit.Gateway
	t        *testing.T
	listener net.Listener
}

func startBareHop(t *testing.T, engine, timeouts string) *bareHop {
	h := &bareHop{t: t, listener: must.Get(net.Listen("tcp", "127.0.0.1:0"))}
	t.Cleanup(func() { h.listener.Close() })
	h.Gateway = testkit.StartGatewayWith(t, testkit.GatewayOptions{Args: []string{"--engine", engine}, Config: h.config(timeouts)})
	return h
}

func (h *bareHop) config(timeouts string) string {
	return fmt.Sprintf("routes: [{host: %s, backends: %q}]\ntimeouts: {%s}\n", echo.Host, h.listener.Addr(), timeouts)
}

// accept returns the backend's end of the next connection, after its hello.
func (h *bareHop) accept() net.Conn {
	_ = h.listener.(*net.TCPListener).SetDeadline(time.Now().Add(testkit.Patience))
	backend := must.Get(h.listener.Accept())
	h.t.Cleanup(func() { backend.Close() })
	_ = backend.SetDeadline(time.Now().Add(testkit.Patience))
	must.Get(io.ReadFull(backend, make([]byte, len(echo.Hello(echo.Host)))))
	return backend
}

func (h *bareHop) link() (peer, backend net.Conn) {
	peer = echo.Dial(h.t, h.Addr())
	must.Get(peer.Write(echo.Hello(echo.Host)))
	backend = h.accept()
	h.pass(backend, peer)
	return peer, backend
}

func (h *bareHop) pass(from, to net.Conn) {
	h.t.Helper()
	_, err := from.Write([]byte("word"))
	must.Succeed(h.t, err)
	_, err = io.ReadFull(to, make([]byte, 4))
	must.Succeed(h.t, err)
}

func onEachEngine(t *testing.T, test func(t *testing.T, engine string)) {
	var running sync.WaitGroup
	for _, engine := range []string{"auto", "portable"} {
		running.Go(func() { t.Run(engine, func(t *testing.T) { test(t, engine) }) })
	}
	running.Wait()
}

func TestWhatCameWhileTheProcessStoodStillIsReadBeforeTimersFire(t *testing.T) {
	t.Parallel()
	onEachEngine(t, func(t *testing.T, engine string) {
		const limit = 4 * time.Second
		h := startBareHop(t, engine, fmt.Sprintf("hello: %s, backend_reply: %[1]s", limit))
		quiet, greeted := echo.Dial(t, h.Addr()), echo.Dial(t, h.Addr())
		must.Get(greeted.Write(echo.Hello(echo.Host)))
		backend := h.accept()

		h.Signal(syscall.SIGSTOP)
		time.Sleep(limit / 2)
		must.Get(quiet.Write(echo.Hello(echo.Host)))
		must.Get(backend.Write([]byte("word")))
		time.Sleep(limit/2 + time.Second)
		h.Signal(syscall.SIGCONT)

		h.pass(h.accept(), quiet)
		must.Get(io.ReadFull(greeted, make([]byte, 4)))
		time.Sleep(1500 * time.Millisecond) // Past any grace.
		h.pass(greeted, backend)
		if closed := h.Logs("connection closed"); len(closed) > 0 {
			t.Errorf("connections were closed: %v", closed)
		}
	})
}

// darken drops all packets to and from the ports of these sockets, until the result is called.
func darken(t *testing.T, table string, conns ...net.Conn) (restore func()) {
	rules := []string{"add table inet " + table, "add chain inet " + table + " in { type filter hook input priority 0; }"}
	for _, conn := range conns {
		near, far := conn.LocalAddr().(*net.TCPAddr).Port, conn.RemoteAddr().(*net.TCPAddr).Port
		for _, ports := range [][2]int{{near, far}, {far, near}} {
			rules = append(rules, fmt.Sprintf("add rule inet %s in tcp sport %d tcp dport %d drop", table, ports[0], ports[1]))
		}
	}
	testkit.OwnNamespace(t).Run("nft", strings.Join(rules, "; "))
	return func() { testkit.OwnNamespace(t).Run("nft", "delete table inet "+table) }
}

func TestUnresponsiveDecidesHowLongAPathMayBeDark(t *testing.T) {
	testkit.Program(t, "nft")
	testkit.Slow(t)
	t.Parallel()
	if !testkit.InNamespace(t) {
		return
	}
	onEachEngine(t, func(t *testing.T, engine string) {
		h := startBareHop(t, engine, "unresponsive: 3s")
		// Each leg goes dark while it is idle, has a few bytes in flight, and is backed up.
		darkLinks := func() (dark, lit []net.Conn, restore func()) {
			for i := range 6 {
				one, other := h.link()
				if i >= 3 {
					one, other = other, one
				}
				dark, lit = append(dark, one), append(lit, other)
			}
			restore = darken(t, engine, dark...)
			for i, conn := range lit {
				go func() { _, _ = conn.Write(make([]byte, []int{0, 100, 1 << 20}[i%3])) }()
			}
			return dark, lit, restore
		}

		_, lit, restore := darkLinks()
		testkit.Eventually(t, "every dark link to end", func() bool { return len(h.Logs("connection closed")) == len(lit) })
		for _, line := range h.Logs("connection closed") {
			if !strings.HasSuffix(line.Text("reason"), "_reset") || !strings.Contains(line.Text("detail"), "timed out") {
				t.Errorf("a dark link ended with %s", line)
			}
		}
		restore()

		h.WriteConfig(h.config("unresponsive: 5m"))
		h.WaitLog("reloaded")
		dark, lit, restore := darkLinks()
		time.Sleep(5 * time.Second)
		restore()
		for i, conn := range dark {
			must.Get(io.ReadFull(conn, make([]byte, []int{0, 100, 1 << 20}[i%3])))
			h.pass(conn, lit[i])
		}
	})
}
