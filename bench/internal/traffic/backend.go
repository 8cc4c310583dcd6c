package traffic

import (
	"crypto/tls"
	"sync/atomic"

	"golang.org/x/net/websocket"
)

// BackendNode is the node ID with which a backend introduces itself.
const BackendNode = "load-backend"

// Backend stands in for a hop. It echoes every data message.
type Backend struct {
	hop          *Hop
	links, bytes atomic.Int64
	resume       atomic.Pointer[<-chan struct{}]
}

// StartBackend serves WebSocket over TLS at address.
func StartBackend(address string, config *tls.Config) (b *Backend, err error) {
	b = &Backend{}
	b.hop, err = StartHop(address, config, b.echo)
	return b, err
}

// Address returns the address as bound.
func (b *Backend) Address() string { return b.hop.Address }

// Links counts the peers now connected.
func (b *Backend) Links() int64 { return b.links.Load() }

// Bytes counts the bytes echoed.
func (b *Backend) Bytes() int64 { return b.bytes.Load() }

// Stall makes the links that open from now on read nothing until resume closes.
func (b *Backend) Stall(resume <-chan struct{}) { b.resume.Store(&resume) }

// Close drops the listener and every link, as a hop's exit does.
func (b *Backend) Close() { b.hop.Close() }

func (b *Backend) echo(ws *websocket.Conn) {
	b.links.Add(1)
	defer b.links.Add(-1)
	ws.MaxPayloadBytes = MaxMessage
	if _, err := Greet(ws, BackendNode); err != nil {
		return
	}
	if resume := b.resume.Load(); resume != nil {
		<-*resume
	}
	Echo(ws, func(size int) { b.bytes.Add(int64(size)) })
}
