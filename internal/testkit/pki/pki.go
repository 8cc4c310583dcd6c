// Package pki issues certificates of the kind that a Receptor mesh uses, and the
// faulty ones that tests need.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	year = 365 * 24 * time.Hour
	// backdate keeps a new certificate valid on a clock that runs behind.
	backdate = time.Hour
)

// CA is a self-signed certificate authority. It is safe for concurrent use.
type CA struct {
	Certificate *x509.Certificate
	key         crypto.Signer
}

// Request describes a certificate that serves for both ends of TLS.
type Request struct {
	// CommonName defaults to the first node ID.
	CommonName string
	NodeIDs    []string
	// Hosts holds DNS names and IP addresses.
	Hosts []string
	// NotAfter defaults to a year from now, and NotBefore to an hour before
	// the earlier of now and NotAfter.
	NotBefore, NotAfter time.Time
	// ServerOnly makes a certificate that no server takes from a client.
	ServerOnly bool
	// RSABits asks for an RSA key, as Receptor makes, in place of a quick P-256 one.
	RSABits int
}

// NewCA makes an authority whose validity reaches ten years back and ahead.
func NewCA(name string) (*CA, error) {
	now := time.Now()
	cert, key, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             now.Add(-10 * year),
		NotAfter:              now.Add(10 * year),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}, nil, 0)
	if err != nil {
		return nil, err
	}
	return &CA{Certificate: cert, key: key}, nil
}

// LoadCA reads an authority from PEM files, such as those of an AWX mesh.
func LoadCA(certFile, keyFile string) (*CA, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	key, ok := pair.PrivateKey.(crypto.Signer)
	if !ok || !pair.Leaf.IsCA {
		return nil, fmt.Errorf("%s is not a certificate authority", certFile)
	}
	return &CA{Certificate: pair.Leaf, key: key}, nil
}

// Pool returns a pool that trusts this authority alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.Certificate)
	return pool
}

// PEM returns the authority's certificate.
func (ca *CA) PEM() []byte {
	return certificatePEM(ca.Certificate)
}

// KeyPEM returns the authority's key, for [LoadCA] in another process.
func (ca *CA) KeyPEM() ([]byte, error) {
	return keyPEM(ca.key)
}

// Node issues the usual certificate of the node with this ID.
func (ca *CA) Node(id string, hosts ...string) (*Leaf, error) {
	return ca.Issue(Request{NodeIDs: []string{id}, Hosts: hosts})
}

// Issue signs a certificate for a new key.
func (ca *CA) Issue(request Request) (*Leaf, error) {
	template, err := request.template()
	if err != nil {
		return nil, err
	}
	cert, key, err := sign(template, ca, request.RSABits)
	if err != nil {
		return nil, err
	}
	encodedKey, err := keyPEM(key)
	if err != nil {
		return nil, err
	}
	return &Leaf{
		CA:      ca,
		NodeIDs: request.NodeIDs,
		TLS:     tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key, Leaf: cert},
		CertPEM: certificatePEM(cert),
		KeyPEM:  encodedKey,
	}, nil
}

func (r Request) template() (*x509.Certificate, error) {
	now := time.Now()
	if r.CommonName == "" && len(r.NodeIDs) > 0 {
		r.CommonName = r.NodeIDs[0]
	}
	if r.NotAfter.IsZero() {
		r.NotAfter = now.Add(year)
	}
	if r.NotBefore.IsZero() {
		r.NotBefore = slices.MinFunc([]time.Time{now, r.NotAfter}, time.Time.Compare).Add(-backdate)
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: r.CommonName},
		NotBefore:   r.NotBefore,
		NotAfter:    r.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if r.ServerOnly {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	}
	if len(r.Hosts)+len(r.NodeIDs) > 0 {
		names, err := alternativeNames(r.Hosts, r.NodeIDs)
		if err != nil {
			return nil, err
		}
		template.ExtraExtensions = []pkix.Extension{names}
	}
	return template, nil
}

// sign makes a key and its certificate, which a nil issuer leaves self-signed.
func sign(template *x509.Certificate, issuer *CA, rsaBits int) (_ *x509.Certificate, key crypto.Signer, err error) {
	if rsaBits > 0 {
		key, err = rsa.GenerateKey(rand.Reader, rsaBits)
	} else {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("generate a key: %w", err)
	}
	if issuer == nil {
		issuer = &CA{Certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, nil, fmt.Errorf("sign a certificate for %q: %w", template.Subject.CommonName, err)
	}
	cert, err := x509.ParseCertificate(der)
	return cert, key, err
}

func keyPEM(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encode a key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

func certificatePEM(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

// Leaf is a certificate with its key.
type Leaf struct {
	// CA is the authority that the leaf's holder trusts: at first, its issuer.
	CA              *CA
	NodeIDs         []string
	TLS             tls.Certificate
	CertPEM, KeyPEM []byte
}

// Files holds the paths of a leaf's PEM files.
type Files struct {
	Cert, Key, CA string
}

// Trusting returns the same certificate with a holder that trusts another CA.
func (l *Leaf) Trusting(ca *CA) *Leaf {
	other := *l
	other.CA = ca
	return &other
}

// ServerConfig requires a client certificate from the leaf's CA, as a hop does.
func (l *Leaf) ServerConfig() *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{l.TLS},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    l.CA.Pool(),
	}
}

// ClientConfig presents the leaf and verifies the server against its CA.
func (l *Leaf) ClientConfig(serverName string) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{l.TLS},
		RootCAs:      l.CA.Pool(),
		ServerName:   serverName,
	}
}

// WriteFiles writes name.crt, name.key and name-ca.crt in dir.
func (l *Leaf) WriteFiles(dir, name string) (Files, error) {
	base := filepath.Join(dir, name)
	files := Files{Cert: base + ".crt", Key: base + ".key", CA: base + "-ca.crt"}
	return files, errors.Join(
		os.WriteFile(files.Cert, l.CertPEM, 0o644),
		os.WriteFile(files.Key, l.KeyPEM, 0o600),
		os.WriteFile(files.CA, l.CA.PEM(), 0o644),
	)
}
