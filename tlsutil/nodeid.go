package tlsutil

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"

	"golang.org/x/crypto/cryptobyte"
	tag "golang.org/x/crypto/cryptobyte/asn1"
)

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidReceptorNodeID = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 2312, 19, 1}

	// The same tag marks an otherName among the names, and its value within it.
	tagOtherName = tag.Tag(0).ContextSpecific().Constructed()

	errMalformedNames  = errors.New("the certificate's subject alternative names are malformed")
	errMalformedNodeID = errors.New("a node ID in the certificate is not a well-formed string")
)

// NodeIDs returns the Receptor node IDs among a certificate's subject
// alternative names, in their order. A certificate without any gives none and
// no error. NodeIDs does not verify the certificate.
func NodeIDs(cert *x509.Certificate) ([]string, error) {
	for _, extension := range cert.Extensions {
		if extension.Id.Equal(oidSubjectAltName) {
			return nodeIDsIn(extension.Value)
		}
	}
	return nil, nil
}

func nodeIDsIn(extension cryptobyte.String) ([]string, error) {
	var names cryptobyte.String
	if !extension.ReadASN1(&names, tag.SEQUENCE) || !extension.Empty() {
		return nil, errMalformedNames
	}
	var ids []string
	for !names.Empty() {
		var name, value cryptobyte.String
		var kind tag.Tag
		if !names.ReadAnyASN1(&name, &kind) {
			return nil, errMalformedNames
		}
		if kind != tagOtherName {
			continue
		}
		var oid asn1.ObjectIdentifier
		if !name.ReadASN1ObjectIdentifier(&oid) {
			return nil, errMalformedNames
		}
		if !oid.Equal(oidReceptorNodeID) {
			continue
		}
		if !name.ReadASN1(&value, tagOtherName) || !name.Empty() {
			return nil, errMalformedNodeID
		}
		// Receptor writes a UTF8String, but reads any of ASN.1's string types.
		var id string
		if rest, err := asn1.Unmarshal(value, &id); err != nil || len(rest) > 0 {
			return nil, errMalformedNodeID
		}
		ids = append(ids, id)
	}
	return ids, nil
}
