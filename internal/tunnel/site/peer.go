package site

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/proxy"
	"github.com/meshgate/meshgate/tlsutil"
)

const (
	// requestTimeout bounds a CONNECT, and the wait for the first byte of TLS.
	requestTimeout = 10 * time.Second
	// refusalLinger gives a refused peer time to read why: closing a socket
	// with unread bytes resets it.
	refusalLinger = time.Second
)

// servePeer carries one local connection from accept to close.
func (s *Site) servePeer(ctx context.Context, peer *net.TCPConn) {
	defer peer.Close()
	defer proxy.Contain(s.log, func(error) { _ = peer.SetLinger(0) })
	unwatch := context.AfterFunc(ctx, func() { peer.Close() })
	defer unwatch()

	_ = peer.SetDeadline(time.Now().Add(requestTimeout)) // On a closed socket, the read fails too.
	asked, err := readRequest(peer)
	if err != nil {
		s.refuseRequest(peer, asked, err)
		return
	}
	gateway, err := s.reachGateway(ctx)
	if err != nil {
		if ctx.Err() == nil {
			s.refuseUnreachable(peer, asked, err)
		}
		return
	}
	if asked.target != "" {
		if asked.early, err = establish(peer, asked.early); err != nil {
			gateway.close()
			s.refuseRequest(peer, asked, err)
			return
		}
	}
	_ = peer.SetDeadline(time.Time{})
	unwatch() // From here the pump decides how the peer is closed.
	s.carry(ctx, peer, gateway, asked)
}

// establish answers a CONNECT and returns the first bytes after it. They must
// begin TLS, so that no one can send a PROXY header in the site's name.
func establish(peer net.Conn, early []byte) ([]byte, error) {
	_ = peer.SetDeadline(time.Now().Add(requestTimeout))
	if _, err := io.WriteString(peer, connectEstablished); err != nil {
		return nil, err
	}
	if len(early) == 0 {
		early = make([]byte, 2<<10)
		n, err := peer.Read(early)
		if err != nil {
			return nil, err
		}
		early = early[:n]
	}
	if early[0] != recordHandshake {
		return nil, errNotTLS
	}
	return early, nil
}

// explainAlert says why the gateway refused, if its reply is one of its alerts.
func explainAlert(reply []byte) string {
	if len(reply) != len(tlsutil.Alert(0).Record()) || reply[0] != tlsutil.Alert(0).Record()[0] {
		return ""
	}
	switch tlsutil.Alert(reply[len(reply)-1]) {
	case tlsutil.AlertUnrecognizedName:
		return "the gateway has no route for the name in the TLS hello; if this is a job's own traffic, it has inherited HTTPS_PROXY"
	case tlsutil.AlertAccessDenied:
		return "the route does not allow this site's address"
	case tlsutil.AlertInternalError:
		return "the gateway has no backend up, or is over a limit"
	default:
		return ""
	}
}

func (s *Site) refuseRequest(peer *net.TCPConn, asked request, err error) {
	bad, isBad := errors.AsType[*requestError](err)
	switch {
	case isBad:
		s.report(pump.AddrPort(peer.RemoteAddr()), asked.target, refusedBadRequest, bad.text)
		sendLastWords(peer, httpRefusal(bad.status, bad.text))
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.report(pump.AddrPort(peer.RemoteAddr()), asked.target, refusedBadRequest, fmt.Sprintf("neither TLS nor a whole CONNECT arrived in %s", requestTimeout))
	default:
		s.log.Debug("connection closed before any TLS", "peer", peer.RemoteAddr().String())
	}
}

func (s *Site) refuseUnreachable(peer *net.TCPConn, asked request, err error) {
	reason, status := refusedNoGateway, http.StatusBadGateway
	switch {
	case carrier.IsCertificateError(err):
		reason = refusedBadCertificate
	case errors.Is(err, tunnel.ErrTooManyStreams):
		reason, status = refusedOverLimit, http.StatusServiceUnavailable
	}
	s.report(pump.AddrPort(peer.RemoteAddr()), asked.target, reason, carrier.Describe(err))
	if asked.target == "" {
		sendLastWords(peer, tlsutil.AlertInternalError.Record())
	} else {
		sendLastWords(peer, httpRefusal(status, fmt.Sprintf("cannot reach the gateway: %q", carrier.Describe(err))))
	}
}

func sendLastWords(peer *net.TCPConn, words []byte) {
	_ = peer.SetDeadline(time.Now().Add(refusalLinger))
	if _, err := peer.Write(words); err == nil && peer.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, peer) // Until the peer closes, or the deadline.
	}
}

func (s *Site) report(peer netip.AddrPort, target, reason, detail string) {
	s.metrics.refused.WithLabelValues(reason).Inc()
	s.record.Refuse(proxy.ConnInfo{Peer: peer, SNI: fmt.Sprintf("%.300s", target)}, reason, detail)
	s.record.Warn("connection refused", reason, append(peerAttrs(peer, target), slog.String("detail", detail))...)
}

func peerAttrs(peer netip.AddrPort, target string) []slog.Attr {
	attrs := []slog.Attr{slog.String("peer", peer.String())}
	if target != "" {
		attrs = append(attrs, slog.String("target", fmt.Sprintf("%.300s", target)))
	}
	return attrs
}
