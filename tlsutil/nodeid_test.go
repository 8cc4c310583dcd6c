package tlsutil

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/crypto/cryptobyte"
	tag "golang.org/x/crypto/cryptobyte/asn1"
)

func derElement(kind tag.Tag, contents ...[]byte) []byte {
	var b cryptobyte.Builder
	b.AddASN1(kind, func(b *cryptobyte.Builder) { b.AddBytes(slices.Concat(contents...)) })
	return b.BytesOrPanic()
}

func otherName(oid asn1.ObjectIdentifier, kind tag.Tag, text string) []byte {
	var b cryptobyte.Builder
	b.AddASN1ObjectIdentifier(oid)
	return derElement(tagOtherName, b.BytesOrPanic(), derElement(tagOtherName, derElement(kind, []byte(text))))
}

func nodeName(id string) []byte { return otherName(oidReceptorNodeID, tag.UTF8String, id) }

func certificateNaming(names ...[]byte) *x509.Certificate {
	return &x509.Certificate{Extensions: []pkix.Extension{{Id: oidSubjectAltName, Value: derElement(tag.SEQUENCE, names...)}}}
}

func TestNodeIDs(t *testing.T) {
	dnsName := derElement(tag.Tag(2).ContextSpecific(), []byte("exec-1"))
	principal := otherName(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 311, 20, 2, 3}, tag.UTF8String, "exec-1")
	long := strings.Repeat("n", 300)
	for name, test := range map[string]struct {
		cert    *x509.Certificate
		want    []string
		wantErr bool
	}{
		"no extension":     {cert: &x509.Certificate{Subject: pkix.Name{CommonName: "exec-1"}}},
		"other names only": {cert: certificateNaming(dnsName, principal)},
		"several":          {cert: certificateNaming(nodeName("b"), dnsName, nodeName("Ä")), want: []string{"b", "Ä"}},
		"long":             {cert: certificateNaming(nodeName(long)), want: []string{long}},
		"IA5String":        {cert: certificateNaming(otherName(oidReceptorNodeID, tag.IA5String, "a")), want: []string{"a"}},
		"not a string":     {cert: certificateNaming(otherName(oidReceptorNodeID, tag.INTEGER, "a")), wantErr: true},
		"invalid UTF-8":    {cert: certificateNaming(nodeName("\xff")), wantErr: true},
		"truncated":        {cert: certificateNaming(nodeName("a"), nodeName("b")[:9]), wantErr: true},
	} {
		got, err := NodeIDs(test.cert)
		if (err != nil) != test.wantErr || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

// FuzzNodeIDs checks that whatever follows a node ID either spoils the whole
// extension or leaves that ID as it was.
func FuzzNodeIDs(f *testing.F) {
	f.Add("exec-1", []byte{})
	f.Add("", nodeName("exec-2"))
	f.Add("hop", nodeName("exec-2")[:12])
	f.Fuzz(func(t *testing.T, id string, tail []byte) {
		ids, err := NodeIDs(certificateNaming(nodeName(id), tail))
		switch {
		case err == nil && (len(ids) == 0 || ids[0] != id):
			t.Fatalf("got %q, want %q first", ids, id)
		case err != nil && ids != nil:
			t.Fatalf("got %q beside the error %v", ids, err)
		case err != nil && len(tail) == 0 && utf8.ValidString(id):
			t.Fatalf("refused the node ID %q: %v", id, err)
		}
	})
}
