package tunnel

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/quic-go/quic-go"
)

// The TLS alerts that the tunnel sends or explains.
const (
	alertBadCertificate         tls.AlertError = 42
	alertUnsupportedCertificate tls.AlertError = 43
	alertCertificateExpired     tls.AlertError = 45
	alertUnknownCA              tls.AlertError = 48
	alertAccessDenied           tls.AlertError = 49
	alertInternalError          tls.AlertError = 80
	alertUnrecognizedName       tls.AlertError = 112
	alertCertificateRequired    tls.AlertError = 116
	alertNoApplicationProtocol  tls.AlertError = 120
)

// The first byte of a TLS record.
const (
	recordAlert     = 21
	recordHandshake = 22
)

// alertRecord is the fatal alert that tells a peer why it was turned away.
func alertRecord(alert tls.AlertError) []byte {
	return []byte{recordAlert, 3, 3, 0, 2, 2, byte(alert)}
}

// handshakeAlert returns the TLS alert that ended a QUIC handshake, or zero.
func handshakeAlert(err error) (alert tls.AlertError, remote bool) {
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		return tls.AlertError(failure.ErrorCode & 0xff), failure.Remote
	}
	return 0, false
}

// isCertificateError reports whether one end would not trust the other.
func isCertificateError(err error) bool {
	switch alert, _ := handshakeAlert(err); alert {
	case alertBadCertificate, alertUnsupportedCertificate, alertCertificateExpired, alertUnknownCA, alertCertificateRequired:
		return true
	default:
		return false
	}
}

// describe says why a tunnel ended or never began, in an operator's words.
func describe(err error) string {
	alert, remote := handshakeAlert(err)
	closed, isClosed := errors.AsType[*quic.ApplicationError](err)
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUntrusted:
		return "the other end's certificate is not trusted: " + untrusted.Err.Error()
	case isCertificateError(err) && remote:
		return "the other end refused this end's certificate: " + alert.Error()
	case alert == alertNoApplicationProtocol:
		return "the other end does not speak " + alpn
	case isClosed && closed.ErrorCode == codeClosed:
		return "closed in good order"
	case isClosed:
		return fmt.Sprintf("%.200s", closed.ErrorMessage)
	case errors.As(err, new(*quic.StatelessResetError)):
		return "the gateway has restarted, or another replica answered"
	case errors.As(err, new(*quic.IdleTimeoutError)), errors.As(err, new(*quic.HandshakeTimeoutError)):
		return errNoTunnel.Error()
	default:
		return fmt.Sprintf("%.300s", err)
	}
}
