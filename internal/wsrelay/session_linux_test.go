package wsrelay

import (
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/meshgate/meshgate/internal/testkit"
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
			check(t, closer.Send(payload))
		}
		check(t, closer.WS.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(4000, "")))
	}
	time.Sleep(answerTime + 2*linger)
	for _, reader := range []*testkit.Link{firstHop, secondPeer} {
		check(t, reader.Send([]byte("\x00still talking")))
		for range count {
			expect(t, reader, payload)
		}
		expectClose(t, reader, 4000)
	}
}
