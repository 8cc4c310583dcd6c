package relay

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

// A socket that is closed too soon answers the reader's next message with a
// reset, and forgets what it had yet to deliver.
func TestSlowReaderGetsEverythingBeforeAClose(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "wss", manual)
	g.timeouts.HalfClose = 2 * testkit.Patience
	g.apply()
	const count = 32 // more than the reader's socket holds, and less than the relay's
	payload := testkit.DataMessage(16000)
	firstPeer, firstHop := g.link(g.peer("closes"))
	secondPeer, secondHop := g.link(g.peer("reads"))
	for _, closer := range []*testkit.Link{firstPeer, secondHop} {
		for range count {
			must.Succeed(t, closer.Send(payload))
		}
		must.Succeed(t, closer.WS.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(4000, "")))
	}
	time.Sleep(answerTime + time.Second)
	for _, reader := range []*testkit.Link{firstHop, secondPeer} {
		must.Succeed(t, reader.Send([]byte("\x00still talking")))
		for range count {
			expect(t, reader, payload)
		}
		expectClose(t, reader, 4000)
	}
}

func TestResetThatAWriteMeetsFirstIsStillAReset(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "ws", manual)
	g.block.AllowUnauthenticated, g.timeouts.HalfClose = true, time.Second
	g.apply()
	atPeer, atHop := g.link(g.plainPeer("exec"))
	// With both flows stuck in a write, no read can be the first to know.
	payload := testkit.DataMessage(16000)
	flood(t, atPeer, clientFrame(ws.OpBinary, true, string(payload)))
	flood(t, atHop, ws.MustCompileFrame(ws.NewBinaryFrame(payload)))
	must.Succeed(t, errors.Join(atPeer.Conn.(*net.TCPConn).SetLinger(0), atPeer.Conn.Close()))
	g.waitClosed(proxy.ReasonPeerReset, 1)
}

func TestSlowReaderGetsTheTailOfAHopThatHasFullyClosed(t *testing.T) {
	t.Parallel()
	g, pipes := startPipedGateway(t, "ws", manual)
	g.timeouts.HalfClose = 2 * testkit.Patience
	g.apply()
	// A pipe holds nothing, so the relay's write to this peer blocks at once.
	peer := g.peer("exec")
	peer.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		pipes <- far
		return near, nil
	}
	atPeer, atHop := g.link(peer)
	hop := g.sessionOf("exec").hop
	tail := testkit.DataMessage(1000)
	must.Succeed(t, errors.Join(atHop.Send(tail), atHop.Send(tail), atHop.Close()))
	testkit.Eventually(t, "the relay to find the hop gone", func() bool {
		must.Succeed(t, atPeer.Send([]byte("\x00still talking")))
		return hop.failed() != nil
	})
	time.Sleep(answerTime + abruptTime)
	expect(t, atPeer, tail)
	expect(t, atPeer, tail)
}
