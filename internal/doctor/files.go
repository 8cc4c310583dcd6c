package doctor

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

const (
	// maxPEMSize is many times the size of a system's whole trust store.
	maxPEMSize = 4 << 20

	fixPermission = "Run the doctor as Receptor's user, as with `sudo -u awx meshgate doctor`. If this is that user, let it read the file."
	fixPair       = "Give this node's certificate and the key that was made with it, both in PEM and readable by this user."
)

// meshgate mends what editors do to a PEM file, but Receptor does not.
var errNotPlainPEM = errors.New("it is not plain PEM, which is all that Receptor reads: no byte order mark, UTF-16, DER or indentation")

// fixFile returns the fix for an error in reading a file.
func fixFile(err error, otherwise string) string {
	if errors.Is(err, fs.ErrPermission) {
		return fixPermission
	}
	return otherwise
}

// WithFix adds the fix to an error that says that a file is not for this user to read.
func WithFix(err error) error {
	if fix := fixFile(err, ""); fix != "" {
		return fmt.Errorf("%w. %s", err, fix)
	}
	return err
}

func readRegular(path string) ([]byte, error) { return readAtMost(path, maxPEMSize) }

func readAtMost(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// Opening a named pipe could block, and a device may never end.
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, limit>>20)
	}
	return os.ReadFile(path)
}

func readPoolAsReceptor(caFile string) (*x509.CertPool, error) {
	bundle, err := readRegular(caFile)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s: %w", caFile, errNotPlainPEM)
	}
	return pool, err
}

func readPairAsReceptor(certFile, keyFile string, checksID bool) (*tls.Certificate, error) {
	chain, err := readRegular(certFile)
	if err != nil {
		return nil, err
	}
	key, err := readRegular(keyFile)
	if err != nil {
		return nil, err
	}
	first, _ := pem.Decode(chain)
	firstKey, _ := pem.Decode(key)
	switch {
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
