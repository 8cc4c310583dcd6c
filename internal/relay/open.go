package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// A Go client sends no certificate at all if its own is from a CA that the server does not list.
var errNoCertificate = errors.New("the peer sent no certificate, or has none from client_ca")

// refusalTime is how long a peer that is turned away has to take the answer and close.
const refusalTime = time.Second

// opening is a connection on its way to becoming a session.
type opening struct {
	*route
	conn    *proxy.Conn
	queued  *resource.Handshake // nil without TLS
	peer    *side
	who     identity
	request *http.Request
}

// open takes a peer up to the answer to its opening handshake. That answer waits
// for a hop: Receptor waits for it for ever, but for a greeting only ten seconds.
func (r *route) open(ctx context.Context, conn *proxy.Conn, queued *resource.Handshake) (*session, error) {
	o := &opening{route: r, conn: conn, queued: queued, peer: newSide(conn, peerRole)}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetDeadline(longAgo)
		close(interrupted)
	})
	hop, err := o.reachHop(ctx)
	if !stop() {
		<-interrupted // or its deadline could cut off the answer
		err = serverCause(ctx)
	}
	if err != nil {
		return nil, o.refuse(err)
	}
	o.peer.framing = &webSocketFraming{state: ws.StateServerSide, limit: hop.backend.messageLimit()}
	// The flows find out if this fails, and tell the hop.
	_ = o.peer.send(acceptance(o.request))
	return newSession(r, conn, o.who, o.peer, hop), nil
}

func (o *opening) reachHop(ctx context.Context) (hop *hop, err error) {
	if !o.conn.Plaintext() {
		if err := o.handshake(); err != nil {
			return nil, err
		}
	}
	if o.request, err = readRequest(o.peer); err != nil {
		return nil, err
	}
	info := o.conn.Info()
	if err := checkAuthority(o.request, info.SNI, o.conn.Plaintext()); err != nil {
		return nil, err
	}
	if o.who.verified && len(o.who.certified) == 0 {
		return nil, mismatch("the certificate holds no Receptor node ID")
	}
	if denial := o.rules.check(o.who); denial != nil {
		return nil, denial
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer o.peer.watch(o.conn.Logger(), o.peer.readAhead, func(err error) { cancel(peerRole.lost(err)) })()
	if hop, err = o.dial(ctx, o.conn, o.request); err != nil && ctx.Err() != nil {
		return nil, serverCause(ctx)
	}
	return hop, err
}

func (o *opening) handshake() error {
	cfg := &tls.Config{
		MinVersion: tls.VersionTLS12,
		// A resumed session would outlive the CA that vouched for it.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}
	if o.server.Pair != nil {
		cfg.Certificates = []tls.Certificate{*o.server.Pair.Current()}
	}
	if o.server.CA != nil {
		// crypto/tls could require the certificate, but has no error value for its absence.
		cfg.ClientAuth, cfg.ClientCAs = tls.VerifyClientCertIfGiven, o.server.CA.Current()
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			if len(state.VerifiedChains) == 0 {
				return errNoCertificate
			}
			return nil
		}
	}
	if err := o.peer.secure(o.queued, tls.Server(o.peer.wire, cfg)); err != nil {
		return o.handshakeFailure(err)
	}
	if o.server.CA == nil {
		return nil
	}
	ids, err := tlsutil.NodeIDs(o.peer.tls.ConnectionState().PeerCertificates[0])
	if err != nil {
		return &rejection{http.StatusForbidden, proxy.CloseError{Reason: proxy.ReasonBadCertificate, Detail: err.Error()}}
	}
	o.who = identity{verified: true, certified: ids}
	o.conn.SetCertificateExpiry(o.peer.tls.ConnectionState().PeerCertificates[0].NotAfter)
	if len(ids) > 0 {
		o.conn.SetNode(ids[0]) // until the claim says which of them it is
	}
	return nil
}

func (o *opening) handshakeFailure(err error) *proxy.CloseError {
	failure := &proxy.CloseError{Reason: proxy.ReasonBadCertificate, Detail: err.Error()}
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	code, alerted := tlsutil.ReceivedAlert(err)
	switch lost := peerRole.lost(err); {
	case o.server.Pair == nil:
		return &proxy.CloseError{Reason: proxy.ReasonNoRoute, Detail: "the relay route has no cert, so it serves only ws listeners"}
	case overloaded(err) != nil:
		return overloaded(err)
	case errors.Is(err, errNoCertificate):
	case isUnverified:
		o.nameExpired(unverified)
		failure.Detail = fmt.Sprintf("the certificate of %.200s: %v", unverified.UnverifiedCertificates[0].Subject, unverified.Err)
	case alerted:
		failure.Detail = "the peer does not accept the relay's certificate: " + code.String()
	case lost.Reason == proxy.ReasonPeerClosed, isOpErr && opErr.Op != "local error":
		return lost
	default:
		failure.Reason = proxy.ReasonBadHello
	}
	return failure
}

// nameExpired names the node whose certificate is refused only for its age. Any
// other name is a stranger's word.
func (o *opening) nameExpired(unverified *tls.CertificateVerificationError) {
	leaf := certs.Outdated(unverified, o.server.CA.Current())
	if leaf == nil {
		return
	}
	if ids, _ := tlsutil.NodeIDs(leaf); len(ids) > 0 {
		o.conn.SetNode(ids[0])
		o.conn.SetCertificateExpiry(leaf.NotAfter)
	}
}

// refuse tells the peer why, in the protocol that it has got as far as, and
// returns the error to log.
func (o *opening) refuse(err error) error {
	var answer []byte
	if denial, ok := errors.AsType[*ending](err); ok {
		// Receptor logs a close frame's text, but of an HTTP error only "bad handshake".
		framing := webSocketFraming{state: ws.StateServerSide}
		answer = framing.encode(acceptance(o.request), message{op: ws.OpClose, payload: denial.toPeer.payload()})
		err = &denial.CloseError
	} else if rejected, ok := errors.AsType[*rejection](err); ok {
		answer = errorResponse(rejected.status, rejected.Error())
		err = &rejected.CloseError
	} else if cause, ok := errors.AsType[*proxy.CloseError](err); ok && (o.conn.Plaintext() || o.peer.tls != nil) {
		answer = errorResponse(statusOf(cause.Reason), string(cause.Reason))
	}
	_ = o.conn.SetDeadline(time.Now().Add(refusalTime))
	o.peer.finish(answer)
	o.peer.discard()
	return err
}

func statusOf(reason proxy.Reason) int {
	switch reason {
	case proxy.ReasonHelloTimeout:
		return http.StatusRequestTimeout
	case proxy.ReasonBackendSilent:
		return http.StatusGatewayTimeout
	default:
		return http.StatusServiceUnavailable
	}
}
