package resource

import (
	"encoding/binary"
	"net/netip"
)

// Source is what every limit counts peers by: an IPv4 address, or an IPv6 /64, as
// one machine can own a whole /64. Peers with no address share one source.
type Source uint64

// SourceOf returns the source that an address belongs to.
func SourceOf(addr netip.Addr) Source {
	bytes := addr.As16()
	if addr.Unmap().Is4() {
		return Source(binary.BigEndian.Uint64(bytes[8:])) // Inside ::/16, which is never assigned.
	}
	return Source(binary.BigEndian.Uint64(bytes[:8]))
}
