package certs

import (
	"bytes"
	"crypto/fips140"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileSize is many times the size of a system's whole trust store.
const MaxFileSize = 4 << 20

const (
	pemBegin       = "-----BEGIN "
	pemCertificate = "CERTIFICATE"
)

// ReadKeyPair reads a certificate chain and its key once. The two may share a file.
func ReadKeyPair(certFile, keyFile string) (*tls.Certificate, error) {
	chain, err := readCertificates(certFile)
	if err != nil {
		return nil, err
	}
	return pairWithKey(chain, certFile, keyFile)
}

// ReadPool reads a bundle of CA certificates once.
func ReadPool(caFile string) (*x509.CertPool, error) {
	bundle, err := readCertificates(caFile)
	if err != nil {
		return nil, err
	}
	return poolOf(bundle), nil
}

// ReadCertificates returns the certificates of a file in plain PEM, without any key that it holds.
func ReadCertificates(file string) ([]byte, error) {
	bundle, err := readCertificates(file)
	return certificatePEM(bundle...), err
}

func certificatePEM(bundle ...*x509.Certificate) (text []byte) {
	for _, cert := range bundle {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: pemCertificate, Bytes: cert.Raw})...)
	}
	return text
}

func poolOf(bundle []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range bundle {
		pool.AddCert(cert)
	}
	return pool
}

func pairWithKey(chain []*x509.Certificate, certFile, keyFile string) (*tls.Certificate, error) {
	key, err := readKey(keyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificatePEM(chain...), pem.EncodeToMemory(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate and its key: %w", certFile, keyFile, err)
	}
	if key, isRSA := pair.PrivateKey.(*rsa.PrivateKey); isRSA && fips140.Enabled() && key.N.BitLen() < 2048 {
		return nil, fmt.Errorf("%s has %d bits, and in FIPS 140 mode an RSA key needs 2048 or more", keyFile, key.N.BitLen())
	}
	return &pair, nil
}

func readCertificates(file string) ([]*x509.Certificate, error) {
	blocks, err := readBlocks(file)
	if err != nil {
		return nil, err
	}
	var found []*x509.Certificate
	for _, block := range blocks {
		if block.Type != pemCertificate {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", file, len(found)+1, err)
		}
		found = append(found, cert)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds a %.40q, but no certificate", file, blocks[0].Type)
	}
	return found, nil
}

func readKey(file string) (*pem.Block, error) {
	blocks, err := readBlocks(file)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		if strings.Contains(block.Type+block.Headers["Proc-Type"], "ENCRYPTED") {
			return nil, fmt.Errorf("%s: the key is encrypted; remove its passphrase with `openssl pkey`", file)
		}
		if strings.HasSuffix(block.Type, "PRIVATE KEY") {
			return block, nil
		}
	}
	return nil, fmt.Errorf("%s holds a %.40q, but no private key", file, blocks[0].Type)
}

// ReadFile reads a regular file of at most limit bytes. Opening a named pipe could block, and a device may never end.
func ReadFile(file string, limit int64) ([]byte, error) {
	switch info, err := os.Stat(file); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", file)
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is larger than %d MiB", file, limit>>20)
	}
	return os.ReadFile(file)
}

// readBlocks returns at least one block, or an error that names the file.
func readBlocks(file string) ([]*pem.Block, error) {
	data, err := ReadFile(file, MaxFileSize)
	if err != nil {
		return nil, err
	}
	blocks, err := decodeBlocks(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return blocks, nil
}

func decodeBlocks(data []byte) ([]*pem.Block, error) {
	if _, err := x509.ParseCertificate(data); err == nil {
		return []*pem.Block{{Type: pemCertificate, Bytes: data}}, nil
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	text := tidy(string(data))
	if len(text) == 0 {
		return nil, errors.New("the file is empty")
	}
	var blocks []*pem.Block
	block, rest := pem.Decode(text)
	for ; block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	// pem.Decode skips what it cannot read, so half a bundle would pass for a whole one.
	if len(blocks) != bytes.Count(text, []byte(pemBegin)) || bytes.HasPrefix(rest, []byte("-")) {
		return nil, errors.New("a PEM block is damaged or cut short")
	}
	if len(blocks) == 0 {
		return nil, errors.New("the file is not PEM: it has no -----BEGIN line")
	}
	return blocks, nil
}

// tidy undoes what editors and shells do to a PEM file: byte order marks,
// foreign line ends, indentation, and files joined with no newline between.
func tidy(data string) (text []byte) {
	lines := strings.NewReplacer("\ufeff", "", "\r", "\n", "-----"+pemBegin, "-----\n"+pemBegin).Replace(data)
	for line := range strings.Lines(lines) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' {
			text = append(append(text, line...), '\n')
		}
	}
	return text
}
