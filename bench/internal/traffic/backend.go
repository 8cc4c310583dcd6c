package traffic

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"golang.org/x/net/websocket"

	"github.com/meshgate/meshgate/internal/receptor"
)

// BackendNode is the node ID with which a backend introduces itself.
const BackendNode = "load-backend"

// Backend stands in for a hop. It echoes every data message.
type Backend struct {
	listener net.Listener
	server   *http.Server
	stopped  context.Context
	stop     context.CancelFunc
	serving  sync.WaitGroup

	links, bytes atomic.Int64
	resume       atomic.Pointer[<-chan struct{}]
}

type socketKey struct{}

// StartBackend serves WebSocket over TLS at address.
func StartBackend(address string, config *tls.Config) (*Backend, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	b := &Backend{listener: listener}
	b.stopped, b.stop = context.WithCancel(context.Background())
	b.server = &http.Server{
		Handler:           websocket.Handler(b.echo),
		ReadHeaderTimeout: dialTimeout,
		ErrorLog:          log.New(io.Discard, "", 0), // The peers report failed handshakes.
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, conn.(*tls.Conn).NetConn())
		},
	}
	b.serving.Go(func() { _ = b.server.Serve(tls.NewListener(listener, config)) })
	return b, nil
}

// Address returns the address as bound.
func (b *Backend) Address() string { return b.listener.Addr().String() }

// Links counts the peers now connected.
func (b *Backend) Links() int64 { return b.links.Load() }

// Bytes counts the bytes echoed.
func (b *Backend) Bytes() int64 { return b.bytes.Load() }

// Stall makes the links that open from now on read nothing until resume closes.
func (b *Backend) Stall(resume <-chan struct{}) { b.resume.Store(&resume) }

// Close drops the listener and every link, as a hop's exit does.
func (b *Backend) Close() {
	_ = b.server.Close()
	b.serving.Wait()
	b.stop()
}

func (b *Backend) echo(ws *websocket.Conn) {
	socket := ws.Request().Context().Value(socketKey{}).(net.Conn)
	defer context.AfterFunc(b.stopped, func() { _ = socket.Close() })()
	b.links.Add(1)
	defer b.links.Add(-1)

	ws.MaxPayloadBytes = MaxMessage
	message, err := introduction(BackendNode)
	if err != nil || websocket.Message.Send(ws, message) != nil {
		return
	}
	if resume := b.resume.Load(); resume != nil {
		<-*resume
	}
	for websocket.Message.Receive(ws, &message) == nil {
		if !receptor.TypeData.Is(message) {
			continue
		}
		if websocket.Message.Send(ws, message) != nil {
			return
		}
		b.bytes.Add(int64(len(message)))
	}
}
