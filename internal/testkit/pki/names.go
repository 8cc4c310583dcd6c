package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/netip"

	"golang.org/x/crypto/cryptobyte"
	der "golang.org/x/crypto/cryptobyte/asn1"
)

var (
	oidAlternativeNames = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidNodeID           = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 2312, 19, 1}

	// The tags of GeneralName and OtherName in RFC 5280, section 4.2.1.6.
	tagOtherName  = der.Tag(0).ContextSpecific().Constructed()
	tagOtherValue = der.Tag(0).ContextSpecific().Constructed()
	tagDNSName    = der.Tag(2).ContextSpecific()
	tagIPAddress  = der.Tag(7).ContextSpecific()
)

// alternativeNames builds the whole extension, because crypto/x509 cannot
// write the otherName entries that hold node IDs.
func alternativeNames(hosts, nodeIDs []string) (pkix.Extension, error) {
	var b cryptobyte.Builder
	b.AddASN1(der.SEQUENCE, func(b *cryptobyte.Builder) {
		for _, host := range hosts {
			if ip, err := netip.ParseAddr(host); err == nil {
				addValue(b, tagIPAddress, ip.AsSlice())
			} else {
				addValue(b, tagDNSName, []byte(host))
			}
		}
		for _, id := range nodeIDs {
			b.AddASN1(tagOtherName, func(b *cryptobyte.Builder) {
				b.AddASN1ObjectIdentifier(oidNodeID)
				b.AddASN1(tagOtherValue, func(b *cryptobyte.Builder) { addValue(b, der.UTF8String, []byte(id)) })
			})
		}
	})
	value, err := b.Bytes()
	if err != nil {
		return pkix.Extension{}, fmt.Errorf("encode the alternative names: %w", err)
	}
	return pkix.Extension{Id: oidAlternativeNames, Value: value}, nil
}

func addValue(b *cryptobyte.Builder, tag der.Tag, value []byte) {
	b.AddASN1(tag, func(b *cryptobyte.Builder) { b.AddBytes(value) })
}
