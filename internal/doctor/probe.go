package doctor

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/tlsutil"
)

// stage is one exchange on the network.
type stage int

const (
	stageNone stage = iota
	stageDNS
	stageTCP
	stageHello     // to the server's certificate
	stageHandshake // from there to the end of the TLS handshake
	stageWebSocket
	stageGreeting
	stageCount
)

// probe holds what one attempt to reach a target showed.
type probe struct {
	target  receptor.Peer
	options Options

	roots     *x509.CertPool
	rootsErr  error
	client    *tls.Certificate
	clientErr error

	// The probe stops at its first error: err, in the stage stopped.
	stopped stage
	err     error
	took    [stageCount]time.Duration

	proxy     *url.URL
	proxyErr  error
	addresses []netip.Addr
	// conn is the socket, and after a handshake the TLS over it.
	conn net.Conn
	// chain is the server's, unverified, and hopIDs are the node IDs in it.
	chain      []*x509.Certificate
	hopIDs     []string
	tlsVersion uint16
	// certRequest is nil unless the server asked for a client certificate.
	certRequest *tls.CertificateRequestInfo
	answer      answer
	// greeting is the first Receptor message.
	greeting receptor.RouteUpdate
	// clockOffset, if known, is how far this machine's clock is ahead of the server's.
	clockOffset *time.Duration
	// meshgate is true if the ingress was asked what it is, and is one, or is
	// the site end of a tunnel to one.
	meshgate, siteEnd bool
}

func observe(ctx context.Context, target receptor.Peer, options Options) *probe {
	p := &probe{target: target, options: options}
	p.roots, p.rootsErr = target.ReadPool()
	p.client, p.clientErr = target.ReadKeyPair()
	p.converse(ctx)
	if p.clockOffset == nil && p.answer.status == http.StatusSwitchingProtocols && len(p.hopIDs) > 0 {
		p.askClock(ctx)
	}
	if p.needsIdentity() {
		p.identify(ctx)
	}
	return p
}

func (p *probe) converse(ctx context.Context) {
	if !p.run(ctx, stageDNS, p.resolve) || !p.run(ctx, stageTCP, p.connect) {
		return
	}
	defer p.takeLeave()
	if p.target.UsesTLS() && !p.secure(ctx) {
		return
	}
	stream := boundedReader(p.conn)
	if p.target.UsesWebSocket() && !p.run(ctx, stageWebSocket, func(context.Context) error { return p.openWebSocket(p.conn, stream) }) {
		return
	}
	p.noteClock(p.answer.date)
	p.run(ctx, stageGreeting, func(context.Context) error { return p.readGreeting(stream) })
}

// run times one stage, within the timeout, and reports whether it worked.
func (p *probe) run(ctx context.Context, s stage, do func(context.Context) error) bool {
	ctx, cancel := context.WithTimeout(ctx, p.options.Timeout)
	defer cancel()
	if conn := p.conn; conn != nil {
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	}
	start := time.Now()
	p.err = do(ctx)
	if p.err != nil {
		p.stopped = s
	}
	p.took[s] = time.Since(start)
	return p.err == nil
}

// secure runs the TLS handshake, which spans two stages. It reports whether that worked.
func (p *probe) secure(ctx context.Context) bool {
	start := time.Now()
	config := &tls.Config{
		ServerName: p.target.Host(),
		// The checks verify the chain themselves, to say what is wrong with it.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			p.took[stageHello] = time.Since(start)
			p.chain, p.tlsVersion = state.PeerCertificates, state.Version
			p.hopIDs, _ = tlsutil.NodeIDs(p.chain[0]) // A malformed ID counts as none.
			return nil
		},
		GetClientCertificate: p.presentCertificate,
		MinVersion:           tls.VersionTLS13,
	}
	if !p.target.RequiresTLS13(p.options.Release) {
		// Receptor's choice, which keeps its hello within one TCP segment.
		config.MinVersion = tls.VersionTLS12
		config.CurvePreferences = []tls.CurveID{tls.CurveP521, tls.CurveP384, tls.CurveP256}
		config.CipherSuites = []uint16{
			tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
		}
	}
	conn := tls.Client(p.conn, config)
	if p.run(ctx, stageHandshake, conn.HandshakeContext) {
		p.conn = conn
	}
	if p.chain == nil {
		p.stopped = stageHello
		p.took[stageHello] = p.took[stageHandshake]
	}
	p.took[stageHandshake] = max(0, p.took[stageHandshake]-p.took[stageHello])
	return p.err == nil
}

// presentCertificate holds back a certificate that the request rules out, as
// Receptor's TLS library does.
func (p *probe) presentCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	p.certRequest = request
	if p.client == nil || request.SupportsCertificate(p.client) != nil {
		return &tls.Certificate{}, nil
	}
	return p.client, nil
}

// timedOut reports whether the probe stopped because nothing came in time.
func (p *probe) timedOut() bool {
	netErr, ok := errors.AsType[net.Error](p.err)
	return ok && netErr.Timeout()
}

// alerted reports whether the other end stopped the probe with one of these
// TLS alerts, or with any if none is given.
func (p *probe) alerted(alerts ...tlsutil.Alert) bool {
	code, ok := tlsutil.ReceivedAlert(p.err)
	return ok && (len(alerts) == 0 || slices.Contains(alerts, code))
}
