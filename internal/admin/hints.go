package admin

import (
	"cmp"
	"fmt"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

// lossyShare is the loss that holds Reno to about 3 Mbit/s at a round trip of 100 ms.
const lossyShare = 0.002

// hints names the links whose jobs would be faster with BBR. No filter narrows it.
func hints(connections []proxy.ConnInfo) []string {
	var overTCP, overQUIC []string
	for i := range connections {
		conn := &connections[i]
		lossy := conn.Loss >= lossyShare && conn.RTT >= pump.LongPath
		if !lossy || conn.CongestionControl == "" || pump.IsBBR(conn.CongestionControl) {
			continue
		}
		name := cmp.Or(conn.Node, conn.Site, conn.Peer.Addr().String())
		if conn.Transport == "quic" {
			overQUIC = append(overQUIC, name)
		} else {
			overTCP = append(overTCP, name)
		}
	}
	found := []string{}
	add := func(names []string, fix string) {
		if n := len(names); n > 0 {
			found = append(found, fmt.Sprintf("%s %s packets, and would be faster with BBR (%s): %s",
				Count(n, "link"), verb(n, "loses", "lose"), examples(names), fix))
		}
	}
	add(overTCP, "on the host, run modprobe tcp_bbr, and leave congestion_control at auto")
	add(overQUIC, "let the site use the tls carrier")
	return found
}
