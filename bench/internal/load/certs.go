package load

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// certsMode writes a throwaway CA with its key, so that any number of peers
// can each have their own node ID, and the backend's certificate.
type certsMode struct{ dir, host string }

func (m *certsMode) bind(flags *pflag.FlagSet) {
	flags.StringVar(&m.dir, "certs", "", "new `DIR` to write the certificates in (required)")
	flags.StringVar(&m.host, "host", "load.example.com", "`NAME` that peers ask for, and so the host of the gateway's route")
}

func (m *certsMode) prepare() error {
	if m.dir == "" || m.host == "" {
		return errors.New("--certs DIR and a --host are required")
	}
	if entries, _ := os.ReadDir(m.dir); len(entries) > 0 {
		return fmt.Errorf("--certs: %s is not empty; name a new directory", m.dir)
	}
	return nil
}

func (m *certsMode) run(_ context.Context, out console) error {
	ca, err := pki.NewCA("meshgate load test")
	if err != nil {
		return err
	}
	caKey, err := ca.KeyPEM()
	if err != nil {
		return err
	}
	backend, err := ca.Node(traffic.BackendNode, m.host)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"ca.crt": ca.PEM(), "ca.key": caKey, "backend.crt": backend.CertPEM, "backend.key": backend.KeyPEM,
	} {
		if err := os.WriteFile(filepath.Join(m.dir, name), content, 0o600); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintf(out.results, "Wrote certificates for %s in %s. Copy it to the backend's host and the peers'.\n", m.host, m.dir)
	return err
}

func bindCerts(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "certs", "", "`DIR` made by 'bench load certs' (required)")
}

// readCerts returns the backend's certificate, whose CA can issue more.
func readCerts(dir string) (*pki.Leaf, error) {
	if dir == "" {
		return nil, errors.New("--certs is required; 'bench load certs --certs DIR' makes the directory")
	}
	base := filepath.Join(dir, "ca")
	ca, err := pki.LoadCA(base+".crt", base+".key")
	if err != nil {
		return nil, fmt.Errorf("--certs: %w", err)
	}
	base = filepath.Join(dir, "backend")
	backend, err := tls.LoadX509KeyPair(base+".crt", base+".key")
	if err != nil {
		return nil, fmt.Errorf("--certs: %w", err)
	}
	return &pki.Leaf{CA: ca, TLS: backend}, nil
}
