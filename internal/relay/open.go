package relay

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

// A Go client sends no certificate at all if its own is from a CA that the server does not list.
var errNoCertificate = errors.New("the peer sent no certificate, or has none from client_ca")

// refusalTime is how long a peer that is turned away has to take the answer and close.
const refusalTime = time.Second

// open takes a peer up to the answer to its opening handshake. That answer waits
// for a hop: Receptor waits for it for ever, but for a greeting only ten seconds.
func (s *session) open(ctx context.Context, queued *resource.Handshake) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.conn.SetDeadline(longAgo)
		close(interrupted)
	})
	request, err := s.reachHop(ctx, queued)
	if !stop() {
		<-interrupted // or its deadline could cut off the answer
		err = serverCause(ctx)
	}
	if err != nil {
		return s.refuse(request, err)
	}
	limit := receptor.MaxFramedMessage
	if s.hop.backend.webSocket {
		limit = maxMessage
	}
	s.peer.framing = &webSocketFraming{state: ws.StateServerSide, limit: limit}
	// The flows find out if this fails, and tell the hop.
	_ = s.peer.send(acceptance(request))
	return nil
}

// reachHop returns the peer's request even when the node rules turn it away, since that refusal answers it.
func (s *session) reachHop(ctx context.Context, queued *resource.Handshake) (*http.Request, error) {
	if !s.conn.Plaintext() {
		if err := s.handshake(queued); err != nil {
			return nil, err
		}
	}
	request, err := readRequest(s.peer)
	if err == nil {
		err = checkAuthority(request, s.conn.Info().SNI, s.conn.Plaintext())
	}
	if err != nil {
		return nil, err
	}
	if s.who.verified && len(s.who.certified) == 0 {
		return request, mismatch("the certificate holds no Receptor node ID")
	}
	if denial := s.route.rules.check(s.who); denial != nil {
		return request, denial
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer s.peer.readAhead(s.log, func(err error) { cancel(peerRole.lost(err)) })()
	s.hop, err = s.route.dial(ctx, s.conn, request)
	if err != nil && ctx.Err() != nil {
		err = serverCause(ctx)
	}
	return request, err
}

func (s *session) handshake(queued *resource.Handshake) error {
	cfg := &tls.Config{
		MinVersion: tls.VersionTLS12,
		// A resumed session would outlive the CA that vouched for it.
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}
	if s.route.server.Pair != nil {
		cfg.Certificates = []tls.Certificate{*s.route.server.Pair.Current()}
	}
	if s.route.server.CA != nil {
		// crypto/tls could require the certificate, but has no error value for its absence.
		cfg.ClientAuth, cfg.ClientCAs = tls.VerifyClientCertIfGiven, s.route.server.CA.Current()
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			if len(state.VerifiedChains) == 0 {
				return errNoCertificate
			}
			return nil
		}
	}
	if err := s.peer.secure(queued, tls.Server(s.peer.wire, cfg)); err != nil {
		return s.handshakeFailure(err)
	}
	if s.route.server.CA == nil {
		return nil
	}
	ids, err := tlsutil.NodeIDs(s.peer.tls.ConnectionState().PeerCertificates[0])
	if err != nil {
		return reject(http.StatusForbidden, proxy.ReasonBadCertificate, err.Error())
	}
	s.who = identity{verified: true, certified: ids}
	s.conn.SetCertificateExpiry(s.peer.tls.ConnectionState().PeerCertificates[0].NotAfter)
	if len(ids) > 0 {
		s.conn.SetNode(ids[0]) // until the claim says which of them it is
	}
	return nil
}

func (s *session) handshakeFailure(err error) *proxy.CloseError {
	failure := &proxy.CloseError{Reason: proxy.ReasonBadCertificate, Detail: err.Error()}
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	opErr, isOpErr := errors.AsType[*net.OpError](err)
	code, alerted := tlsutil.ReceivedAlert(err)
	switch lost := peerRole.lost(err); {
	case s.route.server.Pair == nil:
		return &proxy.CloseError{Reason: proxy.ReasonNoRoute, Detail: "the relay route has no cert, so it serves only ws listeners"}
	case overloaded(err) != nil:
		return overloaded(err)
	case errors.Is(err, errNoCertificate):
	case isUnverified:
		s.nameExpired(unverified)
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
func (s *session) nameExpired(unverified *tls.CertificateVerificationError) {
	leaf := certs.Outdated(unverified, s.route.server.CA.Current())
	if leaf == nil {
		return
	}
	if ids, _ := tlsutil.NodeIDs(leaf); len(ids) > 0 {
		s.conn.SetNode(ids[0])
		s.conn.SetCertificateExpiry(leaf.NotAfter)
	}
}

var statusByReason = map[proxy.Reason]int{
	proxy.ReasonHelloTimeout:  http.StatusRequestTimeout,
	proxy.ReasonBackendSilent: http.StatusGatewayTimeout,
}

// refuse tells the peer why, in the protocol that it has got as far as, and
// returns the error to log.
func (s *session) refuse(request *http.Request, err error) error {
	var answer []byte
	if denial, ok := errors.AsType[*ending](err); ok {
		// Receptor logs a close frame's text, but of an HTTP error only "bad handshake".
		framing := webSocketFraming{state: ws.StateServerSide}
		answer = framing.encode(acceptance(request), message{op: ws.OpClose, payload: denial.toPeer.payload()})
		err = &denial.CloseError
	} else if rejected, ok := errors.AsType[*rejection](err); ok {
		answer = errorResponse(rejected.status, rejected.Error())
		err = &rejected.CloseError
	} else if cause, ok := errors.AsType[*proxy.CloseError](err); ok && (s.conn.Plaintext() || s.peer.tls != nil) {
		answer = errorResponse(cmp.Or(statusByReason[cause.Reason], http.StatusServiceUnavailable), string(cause.Reason))
	}
	_ = s.conn.SetDeadline(time.Now().Add(refusalTime))
	s.peer.finish(answer)
	s.peer.discard()
	return err
}
