package traffic

import (
	"context"
	"crypto/fips140"
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/internal/receptor"
)

// Hop stands in for a Receptor hop: a WebSocket listener over TLS.
type Hop struct {
	// Address is as bound.
	Address string
	// Close drops the listener and every link, as a hop's exit does.
	Close func()
}

type socketKey struct{}

// StartHop calls serve for each link, and closes the link when that returns.
func StartHop(address string, config *tls.Config, serve func(*websocket.Conn)) (*Hop, error) {
	listener, err := tls.Listen("tcp", address, config)
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.Background())
	server := &http.Server{
		ReadHeaderTimeout: 40 * time.Second,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError), // The peers report failed handshakes.
		ConnContext: func(_ context.Context, conn net.Conn) context.Context {
			return context.WithValue(running, socketKey{}, conn.(*tls.Conn).NetConn())
		},
		Handler: websocket.Handler(func(ws *websocket.Conn) {
			socket := ws.Request().Context().Value(socketKey{}).(net.Conn)
			defer context.AfterFunc(running, func() { _ = socket.Close() })()
			serve(ws)
		}),
	}
	// The accept key is a SHA-1 hash, which protects nothing.
	go fips140.WithoutEnforcement(func() { _ = server.Serve(listener) }) // It ends with Close.
	return &Hop{Address: listener.Addr().String(), Close: func() {
		server.Close()
		listener.Close()
		stop()
	}}, nil
}

// Greeting is the route update with which a node opens a link.
func Greeting(id string) []byte {
	body, _ := json.Marshal(receptor.RouteUpdate{NodeID: id, ForwardingNode: id}) // Without costs, it always encodes.
	return append([]byte{byte(receptor.TypeRouteUpdate)}, body...)
}

// Greet swaps the route updates that open a link, at either end, and returns the other node's ID.
func Greet(ws *websocket.Conn, id string) (string, error) {
	message := Greeting(id)
	if err := websocket.Message.Send(ws, message); err != nil {
		return "", err
	}
	if err := websocket.Message.Receive(ws, &message); err != nil {
		return "", err
	}
	update, err := receptor.ParseRouteUpdate(message)
	return update.ForwardingNode, err
}

// Echo sends each data message back until the link ends, and reports its size.
func Echo(ws *websocket.Conn, echoed func(size int)) {
	for message := []byte(nil); websocket.Message.Receive(ws, &message) == nil; {
		if receptor.TypeData.Is(message) && websocket.Message.Send(ws, message) == nil {
			echoed(len(message))
		}
	}
}
