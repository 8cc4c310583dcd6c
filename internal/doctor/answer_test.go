package doctor

import (
	"bytes"
	"io"
	"net/url"
	"testing"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/testkit"
)

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("HTTP/1.1 101 Switching Protocols\r\nSec-WebSocket-Accept: " + openingAccept + "\r\n\r\n\x88\x04\x03\xf0no"))
	f.Add([]byte("HTTP/1.1 403 Forbidden\r\nContent-Length: 5\r\n\r\n\x1b[2J\n"))
	f.Add(testkit.RouteUpdate("hop"))
	f.Fuzz(func(t *testing.T, received []byte) {
		for _, scheme := range []string{"ws", "tcp"} {
			p := &probe{target: receptor.Peer{URL: &url.URL{Scheme: scheme, Host: "hop"}}}
			stream := boundedReader(bytes.NewReader(received))
			if scheme == "tcp" || p.openWebSocket(io.Discard, stream) == nil {
				_ = p.readGreeting(stream)
			}
			if a := p.answer; len(a.explanation) > maxExplanation || logging.Printable(a.saying()) != a.saying() {
				t.Errorf("unsafe explanation %q", a.saying())
			}
		}
		p := &probe{target: receptor.Peer{URL: &url.URL{Scheme: "ws"}}}
		err := p.readGreeting(boundedReader(bytes.NewReader(ws.MustCompileFrame(ws.NewBinaryFrame(received)))))
		node := p.greeting.ForwardingNode
		if claimed, ok := testkit.ClaimedNode(received); ok && claimed != "" && err == nil && node != claimed {
			t.Errorf("read the node %q, where a peer reads %q", node, claimed)
		}
	})
}
