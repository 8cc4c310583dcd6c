package testkit

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
)

// The stand-ins do without internal/receptor, so that a mistake in that
// package cannot cancel itself out in a test.
const (
	dataType   = 0
	routeType  = 1
	rejectType = 3
	meshMTU    = 16384
)

// Link is one end of a link between two stand-in nodes. One goroutine may
// send while another receives.
type Link struct {
	// WS is nil on a link with Receptor's TCP framing.
	WS *websocket.Conn
	// Conn lies below the framing. With TLS it is a *tls.Conn.
	Conn net.Conn
	// Request is the upgrade request, at the hop's end of a WebSocket.
	Request *http.Request
	// Greeting is the hop's first message, at the peer's end.
	Greeting []byte
}

// RouteUpdate returns the message with which a node introduces itself. It
// grows with the number of neighbours.
func RouteUpdate(node string, neighbours ...string) []byte {
	costs := make(map[string]float64)
	for _, neighbour := range neighbours {
		costs[neighbour] = 1
	}
	update, _ := json.Marshal(struct { // These types always encode.
		NodeID, UpdateID            string
		UpdateEpoch, UpdateSequence uint64
		Connections                 map[string]float64
		ForwardingNode              string
		SuspectedDuplicate          uint64
	}{node, rand.Text()[:8], uint64(time.Now().Unix()) << 24, 1, costs, node, 0})
	return append([]byte{routeType}, update...)
}

// ClaimedNode returns the identity that a hop reads in a message, if any.
func ClaimedNode(message []byte) (node string, ok bool) {
	var update struct{ ForwardingNode string }
	ok = len(message) > 0 && message[0] == routeType && json.Unmarshal(message[1:], &update) == nil
	return update.ForwardingNode, ok
}

// DataMessage returns a data packet of this size with random content.
func DataMessage(size int) []byte {
	message := make([]byte, size)
	rand.Read(message)
	message[0] = dataType
	return message
}

// Send sends one message. As with Receptor, a peer's WebSocket message above
// 4,096 bytes goes in fragments.
func (l *Link) Send(message []byte) error {
	deadline := time.Now().Add(Patience)
	if l.WS != nil {
		_ = l.WS.SetWriteDeadline(deadline) // It only stores the time.
		return l.WS.WriteMessage(websocket.BinaryMessage, message)
	}
	if len(message) > math.MaxUint16 {
		return fmt.Errorf("a message of %d bytes does not fit a TCP frame", len(message))
	}
	_ = l.Conn.SetWriteDeadline(deadline) // Write reports a closed socket.
	_, err := l.Conn.Write(append(binary.LittleEndian.AppendUint16(nil, uint16(len(message))), message...))
	return err
}

// Receive waits for one message, for at most [Patience].
func (l *Link) Receive() ([]byte, error) {
	_ = l.Conn.SetReadDeadline(time.Now().Add(Patience)) // Read reports a closed socket.
	return l.receive()
}

func (l *Link) receive() ([]byte, error) {
	if l.WS != nil {
		_, message, err := l.WS.ReadMessage()
		return message, err
	}
	var length uint16
	if err := binary.Read(l.Conn, binary.LittleEndian, &length); err != nil {
		return nil, err
	}
	message := make([]byte, length)
	_, err := io.ReadFull(l.Conn, message)
	return message, err
}

// Echo sends size random bytes to an echoing hop, in packets of the mesh's
// MTU, and checks that each comes back whole before it sends the next.
func (l *Link) Echo(size int) error {
	for sent := 0; sent < size; sent += meshMTU {
		message := DataMessage(min(meshMTU, size-sent))
		if err := l.Send(message); err != nil {
			return fmt.Errorf("send at byte %d: %w", sent, err)
		}
		reply, err := l.Receive()
		if err != nil {
			return fmt.Errorf("receive at byte %d: %w", sent, err)
		}
		if !bytes.Equal(reply, message) {
			return fmt.Errorf("at byte %d a message of %d bytes came back as another of %d", sent, len(message), len(reply))
		}
	}
	return nil
}

// Close closes the socket with no WebSocket close frame, as Receptor does.
func (l *Link) Close() error { return l.Conn.Close() }
