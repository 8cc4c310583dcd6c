package carrier

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/quic-go/quic-go"
)

// ErrNoAnswer is the failure of a dial that nothing answered.
var ErrNoAnswer = errors.New("no answer over UDP")

// The TLS alerts that end a handshake.
const (
	alertBadCertificate         tls.AlertError = 42
	alertUnsupportedCertificate tls.AlertError = 43
	alertCertificateExpired     tls.AlertError = 45
	alertUnknownCA              tls.AlertError = 48
	alertCertificateRequired    tls.AlertError = 116
	alertNoApplicationProtocol  tls.AlertError = 120
)

// handshakeAlert returns the TLS alert that ended a QUIC handshake, or zero.
func handshakeAlert(err error) (alert tls.AlertError, remote bool) {
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		return tls.AlertError(failure.ErrorCode & 0xff), failure.Remote
	}
	return 0, false
}

// IsCertificateError reports whether one end would not trust the other.
func IsCertificateError(err error) bool {
	switch alert, _ := handshakeAlert(err); alert {
	case alertBadCertificate, alertUnsupportedCertificate, alertCertificateExpired, alertUnknownCA, alertCertificateRequired:
		return true
	default:
		return false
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
	case alert == alertNoApplicationProtocol:
		return "the other end does not speak " + alpn
	case isClosed && closed.ErrorCode == CodeClosed:
		return "closed in good order"
	case isClosed:
		return fmt.Sprintf("%.200s", closed.ErrorMessage)
	case errors.As(err, new(*quic.StatelessResetError)):
		return "the gateway has restarted, or another replica answered"
	case errors.As(err, new(*quic.IdleTimeoutError)), errors.As(err, new(*quic.HandshakeTimeoutError)):
		return ErrNoAnswer.Error()
	default:
		return fmt.Sprintf("%.300s", err)
	}
}
