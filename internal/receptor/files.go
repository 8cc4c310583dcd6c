package receptor

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/meshgate/meshgate/internal/certs"
)

// FixKeyPair is the fix for a certificate and key that cannot be used.
const FixKeyPair = "Give this node's certificate and the key that was made with it, both in PEM."

// FixFile returns the fix for an error in using one of the node's files.
func FixFile(err error, otherwise string) string {
	if errors.Is(err, fs.ErrPermission) {
		return "Run the doctor as Receptor's user, as with `sudo -u awx meshgate doctor`. If this is that user, give it access."
	}
	return otherwise
}

// meshgate mends what editors do to a PEM file, but Receptor does not.
var errNotPlainPEM = errors.New("it is not plain PEM, which is all that Receptor reads: no byte order mark, UTF-16, DER or indentation")

// ReadPool reads the CA file, if there is one. A config's must also be fit for Receptor.
func (c Credentials) ReadPool() (*x509.CertPool, error) {
	if c.CA == "" {
		return nil, nil
	}
	pool, err := certs.ReadPool(c.CA)
	if err != nil || !c.FromConfig {
		return pool, err
	}
	bundle, err := readRegular(c.CA)
	pool = x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s: %w", c.CA, errNotPlainPEM)
	}
	return pool, err
}

// ReadKeyPair is [Credentials.ReadPool] for the certificate and its key.
func (c Credentials) ReadKeyPair() (*tls.Certificate, error) {
	if c.Cert == "" {
		return nil, nil
	}
	pair, err := certs.ReadKeyPair(c.Cert, c.Key)
	if err == nil && c.FromConfig {
		_, err = readPairAsReceptor(c.Cert, c.Key, !c.SkipNodeID)
	}
	return pair, err
}

// tryWrite makes a file in a folder and removes it, so that a full or read-only disk shows too.
func tryWrite(folder string) error {
	file, err := os.CreateTemp(folder, ".meshgate-doctor")
	if err == nil {
		defer os.Remove(file.Name())
		_, err = file.WriteString("\n")
		file.Close()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", folder, errors.Unwrap(err))
	}
	return nil
}

func readRegular(path string) ([]byte, error) { return certs.ReadFile(path, certs.MaxFileSize) }

func readPairAsReceptor(certFile, keyFile string, checksID bool) (*tls.Certificate, error) {
	chain, chainErr := readRegular(certFile)
	key, keyErr := readRegular(keyFile)
	first, _ := pem.Decode(chain)
	firstKey, _ := pem.Decode(key)
	switch {
	case chainErr != nil, keyErr != nil:
		return nil, cmp.Or(chainErr, keyErr)
	case first == nil:
		return nil, fmt.Errorf("%s: %w", certFile, errNotPlainPEM)
	case firstKey == nil:
		return nil, fmt.Errorf("%s: %w", keyFile, errNotPlainPEM)
	case checksID && first.Type != "CERTIFICATE":
		return nil, fmt.Errorf("%s must begin with the certificate, as Receptor looks for the node ID there", certFile)
	}
	pair, err := tls.X509KeyPair(chain, key)
	return &pair, err
}
