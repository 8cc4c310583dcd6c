package carrier

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/tlsutil"
)

// SmallHello leaves out the post-quantum curves, with which a hello spans two packets.
// Some firewalls drop such a hello. The links inside a tunnel have their own TLS.
var SmallHello = []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}

func gatewayTLS(c certs.Credentials, alpn string, pair tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		NextProtos:   []string{alpn},
		Certificates: []tls.Certificate{pair},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    c.CA.Current(),
		// Without tickets there is no 0-RTT, and every site shows its certificate.
		SessionTicketsDisabled: true,
	}
}

func siteTLS(c certs.Credentials, alpn, serverName string) *tls.Config {
	return &tls.Config{
		MinVersion:       tls.VersionTLS13,
		NextProtos:       []string{alpn},
		ServerName:       serverName,
		CurvePreferences: SmallHello,
		// Sent even if the gateway asks for another CA, so that its log can say so.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return c.Pair.Current(), nil
		},
		// The standard check knows no node IDs; VerifyConnection replaces it.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			// First, as the hop's certificate, or a router's, is no fault of the tunnel's.
			if state.NegotiatedProtocol != alpn {
				return errNoALPN
			}
			if err := verifyGateway(state.PeerCertificates, c.CA.Current(), serverName); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
}

// verifyGateway accepts name as a DNS name, an IP address or a node ID.
func verifyGateway(chain []*x509.Certificate, roots *x509.CertPool, name string) error {
	if _, err := certs.VerifyChain(chain, roots, x509.ExtKeyUsageServerAuth); err != nil {
		return err
	}
	if ids, err := tlsutil.NodeIDs(chain[0]); err == nil && slices.Contains(ids, name) {
		return nil
	}
	if err := chain[0].VerifyHostname(name); err != nil {
		return fmt.Errorf("%w; --server-name gives the name to expect", err)
	}
	return nil
}

// SiteName is the identity that a site's limits are counted against.
func SiteName(leaf *x509.Certificate) string {
	ids, _ := tlsutil.NodeIDs(leaf) // With none that parse, the other names serve.
	for _, name := range slices.Concat(ids, []string{leaf.Subject.CommonName}, leaf.DNSNames) {
		if name != "" {
			return fmt.Sprintf("%.253s", name)
		}
	}
	fingerprint := sha256.Sum256(leaf.RawSubjectPublicKeyInfo)
	return fmt.Sprintf("key-%x", fingerprint[:8])
}

// resetKey is the same after a restart, so that the new process can tell the
// old one's sites that their tunnels are gone.
func resetKey(pair *tls.Certificate) (*quic.StatelessResetKey, error) {
	secret, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("tunnel: encode the key: %w", err)
	}
	key, _ := hkdf.Key(sha256.New, secret, nil, "meshgate tunnel stateless reset", len(quic.StatelessResetKey{})) // Only other sizes fail.
	return (*quic.StatelessResetKey)(key), nil
}
