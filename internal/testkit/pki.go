package testkit

import (
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// CA is a mesh's certificate authority whose errors fail the test.
type CA struct {
	*pki.CA
	t testing.TB
}

// NewCA makes an authority.
func NewCA(t testing.TB, name string) *CA {
	t.Helper()
	ca, err := pki.NewCA(name)
	must.Succeed(t, err)
	return WrapCA(t, ca)
}

// WrapCA takes an authority that was made elsewhere.
func WrapCA(t testing.TB, ca *pki.CA) *CA { return &CA{CA: ca, t: t} }

// Node issues the certificate of a node, valid for these names and addresses.
func (ca *CA) Node(id string, hosts ...string) *pki.Leaf {
	ca.t.Helper()
	return ca.Issue(pki.Request{NodeIDs: []string{id}, Hosts: hosts})
}

// Issue issues any certificate.
func (ca *CA) Issue(request pki.Request) *pki.Leaf {
	ca.t.Helper()
	leaf, err := ca.CA.Issue(request)
	must.Succeed(ca.t, err)
	return leaf
}

// CertFiles writes a certificate, its key and its CA in a new directory.
func CertFiles(t testing.TB, leaf *pki.Leaf) pki.Files {
	t.Helper()
	files, err := leaf.WriteFiles(t.TempDir(), "node")
	must.Succeed(t, err)
	return files
}
