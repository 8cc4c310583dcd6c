package carrier

import (
	"bytes"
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
	lastPing atomic.Uint64
	lastPong atomic.Int64
	// resetKeyOf is the public key of the pair whose stateless resets the site recognises. The TLS carrier has none.
	resetKeyOf []byte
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
		t.reportKeyChange()
		t.lastPing.Store(ping.value)
		t.pong()
	})
}

// reportKeyChange warns the site once the gateway's key has been replaced, since after a crash
// the resets would come from the new one. Listening afresh would mend that too, but would cut
// the links of any site that cannot pass a new handshake.
func (t *Inbound) reportKeyChange() {
	current := t.server.acceptor.Credentials().Pair.Current().Leaf.RawSubjectPublicKeyInfo
	if t.resetKeyOf != nil && !bytes.Equal(t.resetKeyOf, current) {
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
