package carrier

import (
	"bytes"
	"crypto/x509"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// maxLinkStreams leaves room above the site's limit, for the requests that are to be told of it.
const maxLinkStreams = tunnel.MaxStreams + 256

// Inbound is one tunnel, at the gateway.
type Inbound struct {
	*Tunnel
	server *Server
	// Chain is the site's certificate, verified in the handshake, and its issuers.
	Chain []*x509.Certificate
	// Site is the name in it, and HasNoID says that it holds no node ID.
	Site    string
	HasNoID bool
	// lastPing is the newest ping's value, and lastPong when that was last answered, in Unix nanoseconds.
	lastPing atomic.Uint64
	lastPong atomic.Int64
	// resetKeyOf is the public key of the pair whose stateless resets the site recognises. The TLS carrier has none.
	resetKeyOf []byte

	trustMu sync.Mutex
	// The chain has been verified against roots, and holds until expiry.
	roots  *x509.CertPool
	expiry time.Time
}

func (s *Server) inbound(conn connection, control io.ReadWriter, chain []*x509.Certificate) *Inbound {
	ids, _ := tlsutil.NodeIDs(chain[0]) // A malformed ID counts as none.
	return &Inbound{Tunnel: newTunnel(conn, control), server: s, Chain: chain, Site: SiteName(chain[0]), HasNoID: len(ids) == 0}
}

// Run serves the tunnel until it ends. CongestionAt gives the choice for the address that
// the site dialled. Serve takes over a link's stream, in a goroutine of its own.
func (t *Inbound) Run(congestionAt func(netip.AddrPort) string, serve func(*Stream)) {
	log, started, address := t.server.Log.With("site", t.Site), time.Now(), t.Remote()
	log.Info("tunnel opened", "peer", address.String(), "transport", t.Kind)
	var serving sync.WaitGroup
	serving.Go(func() { t.acceptStreams(serve, &serving) })
	var told *Rules
	t.run(func(ping message) {
		if now := t.Remote(); now != address {
			t.server.Moved()
			log.Info("tunnel moved", "peer", now.String(), "from", address.String())
			address = now
		}
		if rules := t.server.Rules.Load(); rules != told {
			told = rules
			t.send(message{Kind: kindUnresponsive, Value: uint64(told.Unresponsive)})
			t.send(message{Kind: kindResume, Value: uint64(told.Resume)})
		}
		t.followPath(congestionAt(t.Local()))
		t.retireIfUntrusted()
		t.reportKeyChange()
		t.lastPing.Store(ping.Value)
		t.pong()
	})
	serving.Wait()
	log.Info("tunnel closed", "peer", address.String(), "transport", t.Kind,
		"duration", time.Since(started).Round(time.Millisecond), "detail", Describe(t.Err()))
}

// retireIfUntrusted keeps a long-lived tunnel from outlasting its certificate or its CA.
func (t *Inbound) retireIfUntrusted() {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	roots := t.server.Rules.Load().CA.Current()
	if t.IsRetired() || roots == t.roots && time.Now().Before(t.expiry) {
		return
	}
	soonest, err := certs.VerifyChain(t.Chain, roots, x509.ExtKeyUsageClientAuth)
	if err != nil {
		t.server.Log.Warn("tunnel takes no new connections: its certificate is no longer trusted", "site", t.Site, "detail", err.Error())
		t.Retire()
		return
	}
	t.roots, t.expiry = roots, soonest.NotAfter
}

// reportKeyChange warns the site once the gateway's key has been replaced, since after a crash
// the resets would come from the new one. Listening afresh would mend that too, but would cut
// the links of any site that cannot pass a new handshake.
func (t *Inbound) reportKeyChange() {
	current := t.server.Rules.Load().Pair.Current().Leaf.RawSubjectPublicKeyInfo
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

func (t *Inbound) acceptStreams(serve func(*Stream), serving *sync.WaitGroup) {
	defer proxy.Contain(t.server.Log, func(cause error) { t.Close(codeProtocolError, cause.Error()) })
	for {
		raw, err := t.conn.accept()
		if err != nil {
			return
		}
		t.retireIfUntrusted()
		if s, err := t.adopt(raw); err == nil {
			serving.Go(func() {
				defer proxy.Contain(t.server.Log, func(error) { s.Close() })
				serve(s)
			})
		}
	}
}
