package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestInitSidecar(t *testing.T) {
	t.Parallel()
	ca, older, folder := testkit.NewCA(t, "mesh"), testkit.NewCA(t, "older"), t.TempDir()
	bundle := string(ca.PEM()) + string(older.PEM())
	// One file has the key too, which must not be copied with the certificates.
	secret := testkit.WriteFile(t, t.TempDir(), "ca.pem", bundle+string(must.Get(ca.KeyPEM())))
	run := func(host, key string) testkit.Result {
		return testkit.Run(t, "init-sidecar", "--host", host, "--ca", secret, "--ca-key", key, "--folder", folder)
	}
	wrongKey := testkit.WriteFile(t, t.TempDir(), "key", string(must.Get(older.KeyPEM())))
	for flag, result := range map[string]testkit.Result{"--host": run("not a name", secret), "--ca-key": run("mesh.test", wrongKey)} {
		if result.Code != 2 || !strings.Contains(result.Stderr, flag) {
			t.Errorf("want a refusal that names %s: %v", flag, result)
		}
	}

	for _, result := range []testkit.Result{run("Mesh.Test.", secret), testkit.Run(t, "check", "--config", filepath.Join(folder, "meshgate.yaml"))} {
		if result.Code != 0 {
			t.Fatal(result)
		}
	}
	if trusted := string(must.Get(os.ReadFile(filepath.Join(folder, "tunnel-ca.crt")))); trusted != bundle {
		t.Errorf("the sidecar's CA file is:\n%s", trusted)
	}
	leaf := must.Get(tls.LoadX509KeyPair(filepath.Join(folder, "tunnel.crt"), filepath.Join(folder, "tunnel.key"))).Leaf
	_, err := leaf.Verify(x509.VerifyOptions{DNSName: "mesh.test", Roots: ca.Pool()})
	must.Succeed(t, err)
	if !slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) {
		t.Errorf("with the uses %v, the certificate could join the mesh", leaf.ExtKeyUsage)
	}
}
