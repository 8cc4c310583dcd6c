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

func (s *Server) inbound(conn connection, control io.ReadWriter, state tls.ConnectionState) *Inbound {
	return &Inbound{Tunnel: newTunnel(conn, control), server: s, Chain: state.PeerCertificates}
}

// Run serves the tunnel until it ends. Check comes before each heartbeat's answer and each stream,
// and may retire the tunnel. Serve takes over a link's stream, in a goroutine of its own.
func (t *Inbound) Run(check func(isPing bool), serve func(*Stream)) {
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { t.acceptStreams(check, serve, &serving) })
	var told Timeouts
	t.run(func(ping message) {
		check(true)
		if timeouts := t.server.Timeouts(); timeouts != told {
			told = timeouts
			t.send(message{Kind: kindUnresponsive, Value: uint64(told.Unresponsive)})
			t.send(message{Kind: kindResume, Value: uint64(told.Resume)})
		}
		t.reportLoss()
		t.reportKeyChange()
		t.lastPing.Store(ping.Value)
		t.pong()
	})
}

// reportKeyChange warns the site once the gateway's key has been replaced, since after a crash
// the resets would come from the new one. Listening afresh would mend that too, but would cut
// the links of any site that cannot pass a new handshake.
func (t *Inbound) reportKeyChange() {
	current := t.server.Credentials().Pair.Current().Leaf.RawSubjectPublicKeyInfo
	if t.resetKeyOf != nil && !bytes.Equal(t.resetKeyOf, current) {
		t.send(message{Kind: kindKeyChanged, Value: 1})
	}
}

func (t *Inbound) pong() {
	t.lastPong.Store(time.Now().UnixNano())
	t.send(message{Kind: kindPong, Features: featureResume, Value: t.lastPing.Load()})
}

// showLife answers bytes that arrive on a TLS carrier, as QUIC's own ACKs would.
// The site's ping may be many seconds behind them.
func (t *Inbound) showLife() {
	if last := t.lastPong.Load(); last != 0 && time.Since(time.Unix(0, last)).Abs() > heartbeat/2 {
		t.pong()
	}
}

func (t *Inbound) acceptStreams(check func(isPing bool), serve func(*Stream), serving *sync.WaitGroup) {
	defer proxy.Contain(t.server.Log, func(cause error) { t.Close(codeProtocolError, cause.Error()) })
	for {
		raw, err := t.conn.accept()
		if err != nil {
			return
		}
		check(false)
		if s, err := t.adopt(raw); err == nil {
			serving.Go(func() {
				defer proxy.Contain(t.server.Log, func(error) { s.Close() })
				serve(s)
			})
		}
	}
}
