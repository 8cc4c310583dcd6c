package proxy

import (
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
)

func TestOnePeersRefusalsPushOutNoOthers(t *testing.T) {
	r := NewRecord(slog.New(slog.DiscardHandler))
	refuse := func(host byte, port int, sni string) {
		r.Refuse(ConnInfo{Peer: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, host}), uint16(port)), SNI: sni}, "no_route", "")
	}
	refuse(1, 1, "once")
	for port := range 50 {
		refuse(2, port, "often")
	}
	for port := range 50 {
		refuse(3, port, fmt.Sprint("name-", port))
	}
	counts := map[string]uint64{}
	for _, refusal := range r.Refusals() {
		counts[refusal.SNI] += refusal.Count
	}
	if counts["once"] != 1 || counts["often"] != 50 || counts["name-49"] != 1 || len(r.Refusals()) != keptRefusals {
		t.Errorf("got %v", counts)
	}
}
