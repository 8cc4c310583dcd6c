package carrier

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/tlsutil"
)

// ErrNoAnswer is the failure of a dial that nothing answered.
var ErrNoAnswer = errors.New("no answer")

var (
	errNoALPN  = errors.New("the other end has no tunnel")
	errTooBusy = errors.New("the gateway was too busy to answer this dial in time")
)

// handshakeAlert returns the TLS alert that ended a handshake, or zero.
func handshakeAlert(err error) (code tlsutil.Alert, remote bool) {
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		return tlsutil.Alert(failure.ErrorCode & 0xff), failure.Remote
	}
	return tlsutil.ReceivedAlert(err)
}

// IsCertificateError reports whether one end would not trust the other.
func IsCertificateError(err error) bool {
	switch code, _ := handshakeAlert(err); code {
	case tlsutil.AlertBadCertificate, tlsutil.AlertUnsupportedCertificate, tlsutil.AlertCertificateExpired,
		tlsutil.AlertUnknownCA, tlsutil.AlertCertificateRequired:
		return true
	default:
		return errors.As(err, new(*tls.CertificateVerificationError))
	}
}

// IsNoTunnel reports that something answered a dial, but not as a tunnel's gateway.
func IsNoTunnel(err error) bool {
	switch code, _ := handshakeAlert(err); code {
	case tlsutil.AlertHandshakeFailure, tlsutil.AlertProtocolVersion, tlsutil.AlertUnrecognizedName, tlsutil.AlertNoApplicationProtocol:
		return true
	default:
		return errors.Is(err, errNoALPN)
	}
}

// Describe says why a tunnel ended or never began, in an operator's words.
func Describe(err error) string {
	code, remote := handshakeAlert(err)
	closed, isClosed := errors.AsType[*quic.ApplicationError](err)
	untrusted, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case isUntrusted:
		return "the other end's certificate is not trusted: " + untrusted.Err.Error()
	case IsCertificateError(err) && remote:
		return "the other end refused this end's certificate: " + code.String()
	case errors.Is(err, errTooBusy):
		return errTooBusy.Error()
	case code == tlsutil.AlertInternalError && remote:
		return "the gateway could not answer, as when it is too busy"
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
