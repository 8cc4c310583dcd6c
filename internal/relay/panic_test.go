package relay

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// faultyConn panics in its nth read or write after the hello, which the server reads.
type faultyConn struct {
	net.Conn
	closeSent atomic.Int64
}

func (c *faultyConn) count(n int, err error) (int, error) {
	if c.closeSent.Add(-1) == 0 {
		panic("a bug")
	}
	return n, err
}

func (c *faultyConn) Write(p []byte) (int, error) { return c.count(c.Conn.Write(p)) }

func (c *faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && p[0] == 22 {
		return n, err
	}
	return c.count(n, err)
}

func TestPanicEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	g, pipes := startPipedGateway(t, "wss", echoing)
	bystander := g.peer("bystander").Connect(t)
	const steps = 14 // well into the echoes, so every goroutine that does I/O has its turn
	for step := range int64(steps) {
		peer := g.peer("exec")
		peer.DialContext = func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			faulty := &faultyConn{Conn: far}
			faulty.closeSent.Store(step + 1)
			pipes <- faulty
			return near, nil
		}
		if link, err := peer.Dial(); err == nil {
			if link.Echo(steps*16384) == nil {
				t.Errorf("step %d: the link lives on", step)
			}
			link.Close()
		}
		g.waitClosed(proxy.ReasonInternalError, uint64(step+1))
		testkit.Eventually(t, "the hop to see the link go", func() bool { return len(g.hop.Nodes()) == 1 })
	}
	must.Succeed(t, bystander.Echo(1))
}
