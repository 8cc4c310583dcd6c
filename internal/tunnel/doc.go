// Package tunnel carries a site's connections to the gateway, so that they outlive
// whatever lies between the two. This package is what both ends share: the [Link].
// internal/tunnel/protocol.md gives the protocol.
//
//	peer --> site --> Link ====carrier====> Link --> gateway --> proxy --> hop
//
// A peer's bytes pass through these ten files, and the hop's come back the same way.
//
//  1. site/peer.go takes the peer from the site's proxy, and binds it to a link.
//  2. socket.go is the peer's socket, which an upgrade can stop without the pump knowing.
//  3. pump/portable_flow.go copies from that socket to the link.
//  4. conn.go is the link as the pump sees it, so that links end by the pump's one rule.
//  5. resume/state.go keeps each byte until the other end has it.
//  6. resume/frames.go puts the bytes in frames, and takes them out again.
//  7. link.go writes the frames to whichever stream the link is attached to.
//  8. carrier/segments.go, or else carrier/quic.go, is that stream.
//  9. gateway/links.go has the other end of the link, which takes the bytes back through
//     7 to 2 into one end of a loopback pair.
//  10. pump/flow_linux.go forwards from the pair's other end to the hop, as for any peer.
//
// A link holds the peer's bytes and nothing else, so a site cannot name a destination.
// The site's uplink keeps a tunnel open (site/uplink.go, site/dialer.go), and a keeper
// finds each link another when its own fails (site/links.go). handoff.go moves links to
// the next process, and memory.go lends them their buffers.
//
// # Who owns what
//
// At each end, one goroutine for each link owns its socket and sees it to its
// end; the link owns the stream that it is attached to. The uplink owns the
// site's tunnels, and each of those its socket. The gateway owns its UDP socket
// and every tunnel.
//
// # Order of locks
//
//  1. Gateway.handOff; or the proxy's control and then Site.mu.
//  2. siteEntry.opening.
//  3. The proxy's connection.mu.
//  4. Gateway.mu or uplink.mu.
//  5. Link.mu.
//  6. Inbound.trustMu, segments.mu or Group.mu.
package tunnel
