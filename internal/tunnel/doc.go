// Package tunnel carries a site's connections to the gateway, so that they
// outlive a change of the site's address. This package holds the little that
// both ends share; the work is done below it:
//
//		peer --TLS--> site ====carrier====> gateway --> proxy --TLS--> hop
//
//	  - site accepts local peers (peer.go), keeps a tunnel open (uplink.go), and
//	    joins each peer to a stream in it, or to plain TCP (transport.go).
//	  - carrier is the tunnel itself: one QUIC connection with a control stream
//	    (tunnel.go), and a stream for each peer (stream.go).
//	  - gateway admits tunnels (inbound.go, registry.go), and gives each stream to
//	    the proxy as if it had been accepted there.
//
// A stream holds the peer's bytes and nothing else, so a site cannot name a
// destination.
//
// # Who owns what
//
// The site's goroutine for a peer owns that peer's socket and stream. The uplink
// owns the site's tunnels, and each of those its UDP sockets. The gateway owns
// its UDP socket and the tunnels on it; the proxy owns a stream once it has it.
//
// # Order of locks
//
// Gateway.mu, then registry.mu or uplink.mu, then Stream.writing, Stream.mu, and
// last Tunnel.mu or pool.mu. Outbound.pingMu comes just before Tunnel.mu.
package tunnel
