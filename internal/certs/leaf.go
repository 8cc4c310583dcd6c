package certs

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
)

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
