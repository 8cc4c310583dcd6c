// Package tunnel carries a site's connections to the gateway, so that they
// outlive whatever lies between the two. This package holds the little that both
// ends share, such as a site's memory (quota.go). The work is done below it:
//
//		peer --> site --> link ====carrier====> link --> gateway --> proxy --> hop
//
//	  - site takes a local peer from its own proxy, finds it a way to the gateway
//	    (transport.go), and pumps it (peer.go). Its uplink keeps tunnels open
//	    (uplink.go, dialer.go), and a keeper moves each link among them (links.go).
//	  - carrier is a tunnel: one QUIC or TLS connection, with a stream for each link.
//	  - link is one end of a peer's connection, which outlives its streams, and
//	    resume is its state machine.
//	  - gateway admits tunnels (inbound.go, registry.go), holds the links (links.go),
//	    and gives each to the proxy as a socket; see package tunnelapi.
//
// A link holds the peer's bytes and nothing else, so a site cannot name a
// destination. docs/tunnel-protocol.md gives the protocol.
//
// # Who owns what
//
// At each end, one goroutine for each link owns its socket and sees it to its
// end; the link owns the stream that it is attached to. The uplink owns the
// site's tunnels, and each of those its sockets. The gateway owns its UDP socket
// and every tunnel.
//
// # Order of locks
//
//  1. Gateway.mu or Gateway.handOff; or the proxy's control and then Site.mu.
//  2. siteEntry.opening.
//  3. The proxy's connection.mu.
//  4. registry.mu or uplink.mu.
//  5. Link.mu.
//  6. Outbound.pingMu, then Tunnel.mu, then segments.mu; or Quota.mu.
package tunnel
