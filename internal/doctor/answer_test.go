package doctor

import (
	"bytes"
	"testing"

	"github.com/meshgate/meshgate/internal/logging"
	"github.com/meshgate/meshgate/internal/testkit"
)

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("HTTP/1.1 101 Switching Protocols\r\nServer: x\r\n\r\n\x88\x04\x03\xf0no"))
	f.Add([]byte("HTTP/1.1 403 Forbidden\r\nContent-Length: 5\r\n\r\n\x1b[2J\n"))
	f.Add(testkit.RouteUpdate("hop"))
	f.Fuzz(func(t *testing.T, received []byte) {
		a := readAnswer(received)
		if len(a.explanation) > maxExplanation || logging.Printable(a.saying()) != a.saying() {
			t.Errorf("unsafe explanation %q", a.saying())
		}
		greeting, err := decodeGreeting(bytes.NewReader(received))
		node := greeting.ForwardingNode
		if claimed, ok := testkit.ClaimedNode(received); ok && claimed != "" && err == nil && node != claimed {
			t.Errorf("read the node %q, where a peer reads %q", node, claimed)
		}
	})
}
