package tlsutil

import (
	"crypto/tls"
	"errors"
	"net"
)

// Alert is the description byte of a TLS alert.
type Alert uint8

// The alerts with which a proxy refuses a client, and those that tell one cause of a failed handshake from another.
const (
	AlertHandshakeFailure       Alert = 40
	AlertBadCertificate         Alert = 42
	AlertUnsupportedCertificate Alert = 43
	AlertCertificateExpired     Alert = 45
	AlertUnknownCA              Alert = 48
	AlertAccessDenied           Alert = 49
	AlertDecodeError            Alert = 50
	AlertProtocolVersion        Alert = 70
	AlertInternalError          Alert = 80
	AlertUnrecognizedName       Alert = 112
	AlertCertificateRequired    Alert = 116
	AlertNoApplicationProtocol  Alert = 120
)

const (
	alertLevelWarning = 1
	alertLevelFatal   = 2
)

// Record returns the fatal alert as a plaintext record, which a client of any
// TLS version reads in place of a ServerHello.
func (a Alert) Record() []byte {
	return []byte{recordAlert, 3, 3, 0, 2, alertLevelFatal, byte(a)}
}

// String returns crypto/tls's words for the alert.
func (a Alert) String() string { return tls.AlertError(a).Error() }

// ReceivedAlert returns the alert with which the other end of a [tls.Conn] gave up, if err is one.
func ReceivedAlert(err error) (Alert, bool) {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "remote error" {
		// crypto/tls hides the type of a received alert, but words both alike.
		text := failure.Err.Error()
		for code := range 256 {
			if alert := Alert(code); alert.String() == text {
				return alert, true
			}
		}
	}
	return 0, false
}
