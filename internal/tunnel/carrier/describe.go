package carrier

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/quic-go/quic-go"
)

// ErrNoAnswer is the failure of a dial that nothing answered.
var ErrNoAnswer = errors.New("no answer")

var (
	errNoALPN = errors.New("the other end has no tunnel")
	errSilent = errors.New("the other end has been silent for too long")
)

// The TLS alerts that end a handshake.
const (
	alertHandshakeFailure       tls.AlertError = 40
	alertBadCertificate         tls.AlertError = 42
	alertUnsupportedCertificate tls.AlertError = 43
	alertCertificateExpired     tls.AlertError = 45
	alertUnknownCA              tls.AlertError = 48
	alertProtocolVersion        tls.AlertError = 70
	alertUnrecognizedName       tls.AlertError = 112
	alertCertificateRequired    tls.AlertError = 116
	alertNoApplicationProtocol  tls.AlertError = 120
)

// handshakeAlert returns the TLS alert that ended a handshake, or zero.
func handshakeAlert(err error) (alert tls.AlertError, remote bool) {
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		return tls.AlertError(failure.ErrorCode & 0xff), failure.Remote
	}
	// Over TCP, crypto/tls gives an alert only as text.
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "remote error" {
		for code := range 256 {
			if alert := tls.AlertError(code); alert.Error() == failure.Err.Error() {
				return alert, true
			}
		}
	}
	return 0, false
}

// IsCertificateError reports whether one end would not trust the other.
func IsCertificateError(err error) bool {
	switch alert, _ := handshakeAlert(err); alert {
	case alertBadCertificate, alertUnsupportedCertificate, alertCertificateExpired, alertUnknownCA, alertCertificateRequired:
		return true
	default:
		return errors.As(err, new(*tls.CertificateVerificationError))
	}
}

// IsNoTunnel reports that something answered a dial, but not as a tunnel's gateway.
func IsNoTunnel(err error) bool {
	switch alert, _ := handshakeAlert(err); alert {
	case alertHandshakeFailure, alertProtocolVersion, alertUnrecognizedName, alertNoApplicationProtocol:
		return true
	default:
		return errors.Is(err, errNoALPN)
	}
}

// Describe says why a tunnel ended or never began, in an operator's words.
func Describe(err error) string {
	alert, remote := handshakeAlert(err)
	closed, isClosed := errors.AsType[*quic.ApplicationError](err)
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUntrusted:
		return "the other end's certificate is not trusted: " + untrusted.Err.Error()
	case IsCertificateError(err) && remote:
		return "the other end refused this end's certificate: " + alert.Error()
	case IsNoTunnel(err):
		return "the other end does not speak the tunnel's protocol"
	case isClosed && closed.ErrorCode == CodeClosed:
		return "closed in good order"
	case isClosed:
		return fmt.Sprintf("%.200s", closed.ErrorMessage)
	case errors.As(err, new(*quic.StatelessResetError)):
		return "the gateway has restarted, or another replica answered"
	case errors.As(err, new(*quic.IdleTimeoutError)), errors.As(err, new(*quic.HandshakeTimeoutError)):
		return "no answer over UDP"
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the TCP connection was closed"
	default:
		return fmt.Sprintf("%.300s", err)
	}
}
