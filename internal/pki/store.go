package pki

import (
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

// KeyPEM returns the authority's key, for [LoadCA] in another process.
func (ca *CA) KeyPEM() ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(ca.key)
	if err != nil {
		return nil, fmt.Errorf("encode a key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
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

// ReadCertificates returns the certificates of a PEM file, without any key that it holds.
func ReadCertificates(file string) (certificates []byte, err error) {
	rest, err := os.ReadFile(file)
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return certificates, err
		}
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
}
