package carrier

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

const (
	// Beyond either of these, a source must prove its address with a Retry
	// before the gateway spends memory or a signature on it.
	calmHandshakes    = 32
	calmHandshakeRate = 50
	// quicPatience bounds a QUIC handshake's wait in the queue. It is short, as
	// a site that has got in by another dial drops this one without a word.
	quicPatience = HandshakeTimeout / 2
)

// Rules is what a reload of the gateway can change.
type Rules struct {
	certs.Credentials
	proxy.Timeouts
	// Resume is how long a link waits for a new stream.
	Resume time.Duration
}

// Server takes tunnels of both carriers for one gateway.
type Server struct {
	Rules atomic.Pointer[Rules]
	// Serve runs a tunnel to its end, in a goroutine of its own.
	Serve func(*Inbound)
	// Refused reports a handshake that failed. Site is the name that it claimed, if any.
	Refused func(kind Kind, peer netip.AddrPort, site string, cause error)
	// Retried reports that a source was made to prove its address, and Moved that a tunnel has a new one.
	Retried, Moved func()
	Log            *slog.Logger
}

// Listener accepts tunnels on a UDP socket.
type Listener struct {
	*Server
	transport *quic.Transport
	listener  *quic.Listener
	calm      *rate.Limiter
	// publicKey is of the pair from which the listener derives its stateless resets.
	publicKey []byte
	// stop ends the wait for new tunnels and for their control streams.
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// Listen serves sites on conn, which the listener owns unless this fails.
func (s *Server) Listen(conn *net.UDPConn) (l *Listener, err error) {
	l = &Listener{Server: s, transport: newTransport(&socket{UDPConn: conn}), calm: rate.NewLimiter(calmHandshakeRate, calmHandshakes)}
	pair := s.Rules.Load().Pair.Current()
	l.publicKey = pair.Leaf.RawSubjectPublicKeyInfo
	l.transport.StatelessResetKey, err = resetKey(pair)
	if err != nil {
		return nil, err
	}
	l.transport.VerifySourceAddress, l.transport.ConnContext = l.mustProveAddress, l.beginHandshake
	config := &quic.Config{GetConfigForClient: func(*quic.ClientInfo) (*quic.Config, error) {
		return quicConfig(maxLinkStreams+1, s.Rules.Load().Unresponsive), nil // One more for the control stream.
	}}
	l.listener, err = l.transport.Listen(&tls.Config{
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			credentials := s.Rules.Load().Credentials
			pair, err := pendingOf(hello.Context()).WaitQUIC(credentials.Pair.Current())
			return gatewayTLS(credentials, quicALPN, pair), err
		},
	}, config)
	if err != nil {
		return nil, fmt.Errorf("tunnel: listen on %s: %w", conn.LocalAddr(), err)
	}
	warnOfSmallBuffers(conn, s.Log)
	var ctx context.Context
	ctx, l.stop = context.WithCancel(context.Background())
	l.serving.Go(func() { l.accept(ctx) })
	return l, nil
}

// Close stops accepting, calls shutdown to end the tunnels in good order, and
// then closes the socket. Meanwhile a new handshake gets no answer, so
// its site repeats it to the next owner of the socket.
func (l *Listener) Close(shutdown func()) error {
	l.stop()
	err := l.listener.Close()
	shutdown()
	defer l.serving.Wait()
	return errors.Join(err, l.transport.Close(), l.transport.Conn.Close())
}

func (l *Listener) accept(ctx context.Context) {
	for {
		conn, err := l.listener.Accept(ctx)
		if err != nil {
			if ctx.Err() == nil {
				l.Log.Error("the tunnel's socket has failed", "error", err.Error())
			}
			return
		}
		l.serving.Go(func() { l.serve(ctx, conn) })
	}
}

func (l *Listener) serve(ctx context.Context, conn *quic.Conn) {
	defer proxy.Contain(l.Log, func(cause error) { _ = conn.CloseWithError(codeProtocolError, cause.Error()) })
	ctx, cancel := resource.WithTimeout(ctx, HandshakeTimeout)
	defer cancel()
	control, err := conn.AcceptStream(ctx)
	if err != nil {
		_ = conn.CloseWithError(codeProtocolError, "no control stream was opened")
		return
	}
	if pending := pendingOf(conn.Context()); pending.unwatch() {
		pending.End()
		t := l.inbound(quicConnection{conn}, control, conn.ConnectionState().TLS.PeerCertificates)
		t.resetKeyOf = l.publicKey
		l.Serve(t)
	}
}

func (l *Listener) mustProveAddress(net.Addr) bool {
	underLoad := resource.Handshakes().Tunnels() >= calmHandshakes || !l.calm.Allow()
	if underLoad {
		l.Retried()
	}
	return underLoad
}

// pendingHandshake is that of a QUIC connection, whose context holds it.
type pendingHandshake struct {
	*resource.Handshake
	// unwatch returns false if the connection has already been reported as failed.
	unwatch func() bool
}

type pendingKey struct{}

func pendingOf(ctx context.Context) pendingHandshake {
	return ctx.Value(pendingKey{}).(pendingHandshake)
}

func (l *Listener) beginHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	peer := pump.AddrPort(client.RemoteAddr)
	var proven netip.Addr
	if client.AddrVerified {
		proven = peer.Addr()
	}
	waiting, cancel := context.WithTimeoutCause(ctx, quicPatience, errTooBusy)
	handshake, err := resource.Handshakes().AdmitTunnel(waiting, proven)
	if err != nil {
		cancel()
		l.Refused(QUIC, peer, "", err)
		return nil, err
	}
	unwatch := context.AfterFunc(ctx, func() {
		cancel()
		handshake.End()
		l.Refused(QUIC, peer, claimedName(context.Cause(ctx)), context.Cause(ctx))
	})
	return context.WithValue(ctx, pendingKey{}, pendingHandshake{handshake, unwatch}), nil
}

// claimedName returns the name in a certificate that was not trusted.
func claimedName(err error) string {
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(untrusted.UnverifiedCertificates) > 0 {
		return SiteName(untrusted.UnverifiedCertificates[0])
	}
	return ""
}
