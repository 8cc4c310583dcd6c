package carrier

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/proxy"
)

// maxLinkStreams leaves room above the site's limit, for the requests that are to be told of it.
const maxLinkStreams = tunnel.MaxStreams + 256

// Inbound is one tunnel, at the gateway.
type Inbound struct {
	*Tunnel
	server *Server
	// Chain is the site's certificate, verified in the handshake, and its issuers.
	Chain []*x509.Certificate
	// lastPing is the newest ping's value, and lastPong when that was last answered, in Unix nanoseconds.
	lastPing  atomic.Uint64
	lastPong  atomic.Int64
	toldOfKey atomic.Bool
}

// Handler is the gateway's side of one tunnel.
type Handler interface {
	// Check may retire the tunnel. It comes before each heartbeat's answer and each stream.
	Check(isPing bool)
	// ServeLink takes over a link's stream, in a goroutine of its own.
	ServeLink(*Stream)
}

func (s *Server) inbound(conn connection, control io.ReadWriter, state tls.ConnectionState) *Inbound {
	return &Inbound{Tunnel: newTunnel(conn, control), server: s, Chain: state.PeerCertificates}
}

// Run serves the tunnel until it ends.
func (t *Inbound) Run(handler Handler) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { t.acceptStreams(handler, &serving) })
	var told Timeouts
	t.run(func(ping message) {
		handler.Check(true)
		if timeouts := t.server.acceptor.Timeouts(); timeouts != told {
			told = timeouts
			t.send(message{kind: kindUnresponsive, value: uint64(told.Unresponsive)})
			t.send(message{kind: kindResume, value: uint64(told.Resume)})
		}
		t.reportLoss()
		t.lastPing.Store(ping.value)
		t.pong()
	})
}

// ReportKeyChange tells the site, once, of what [Listener.KeyChanged] has found.
func (t *Inbound) ReportKeyChange() {
	if t.Kind() == QUIC && !t.toldOfKey.Swap(true) {
		t.send(message{kind: kindKeyChanged, value: 1})
	}
}

func (t *Inbound) pong() {
	t.lastPong.Store(time.Now().UnixNano())
	t.send(message{kind: kindPong, features: featureResume, value: t.lastPing.Load()})
}

// showLife answers bytes that arrive on a TLS carrier, as QUIC's own ACKs would.
// The site's ping may be many seconds behind them.
func (t *Inbound) showLife() {
	if last := t.lastPong.Load(); last != 0 && time.Since(time.Unix(0, last)).Abs() > heartbeat/2 {
		t.pong()
	}
}

func (t *Inbound) acceptStreams(handler Handler, serving *sync.WaitGroup) {
	defer proxy.Contain(t.server.log, func(cause error) { t.Close(codeProtocolError, cause.Error()) })
	for {
		raw, err := t.conn.accept()
		if err != nil {
			return
		}
		handler.Check(false)
		if s, err := t.adopt(raw); err == nil {
			serving.Go(func() {
				defer proxy.Contain(t.server.log, func(error) { s.Close() })
				handler.ServeLink(s)
			})
		}
	}
}
