// Package alert tells which TLS alert ended a connection.
package alert

import (
	"crypto/tls"
	"errors"
	"net"

	"github.com/meshgate/meshgate/tlsutil"
)

// The alerts that tell one cause from another.
const (
	HandshakeFailure       tls.AlertError = 40
	BadCertificate         tls.AlertError = 42
	UnsupportedCertificate tls.AlertError = 43
	CertificateExpired     tls.AlertError = 45
	UnknownCA              tls.AlertError = 48
	ProtocolVersion        tls.AlertError = 70
	CertificateRequired    tls.AlertError = 116
	NoApplicationProtocol  tls.AlertError = 120

	AccessDenied     = tls.AlertError(tlsutil.AlertAccessDenied)
	InternalError    = tls.AlertError(tlsutil.AlertInternalError)
	UnrecognizedName = tls.AlertError(tlsutil.AlertUnrecognizedName)
)

// Received returns the alert with which the other end of a [tls.Conn] gave up, if err is one.
func Received(err error) (tls.AlertError, bool) {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "remote error" {
		// crypto/tls hides the type of a received alert, but words both alike.
		text := failure.Err.Error()
		for code := range 256 {
			if alert := tls.AlertError(code); alert.Error() == text {
				return alert, true
			}
		}
	}
	return 0, false
}
