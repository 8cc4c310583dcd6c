package pki

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/tlsutil"
)

func TestIssuedFilesHoldTheRequestedIdentity(t *testing.T) {
	ca, err := NewCA("mesh CA")
	if err != nil {
		t.Fatal(err)
	}
	// An ID above 127 bytes takes the long form of an ASN.1 length.
	ids := []string{"exec", strings.Repeat("é", 100)}
	expiry := time.Now().Add(-time.Hour).Truncate(time.Second)
	leaf, err := ca.Issue(Request{NodeIDs: ids, Hosts: []string{"mesh.example.com", "127.0.0.1", "::1"}, NotAfter: expiry})
	if err != nil {
		t.Fatal(err)
	}
	files, err := leaf.WriteFiles(t.TempDir(), "exec")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := tlsutil.NodeIDs(pair.Leaf); !slices.Equal(got, ids) || !pair.Leaf.NotAfter.Equal(expiry) {
		t.Errorf("got the IDs %q (%v) and the expiry %v", got, err, pair.Leaf.NotAfter)
	}
	for _, host := range []string{"mesh.example.com", "127.0.0.1", "::1"} {
		if _, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: ca.Pool(), DNSName: host, CurrentTime: expiry.Add(-time.Minute)}); err != nil {
			t.Errorf("%s: %v", host, err)
		}
	}
}
