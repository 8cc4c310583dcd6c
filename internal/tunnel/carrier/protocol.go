// Package carrier is a tunnel's connection, at either end: QUIC (quic.go), or
// TLS on TCP (tls.go, segments.go). No other package imports quic-go.
// internal/tunnel/protocol.md gives the protocol.
//
// A [Tunnel] is what both have in common: a control stream, and a [Stream] for
// each link, which the site opens.
package carrier

import (
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/proxy"
)

// Kind names a carrier in flags, logs, metrics and status.
type Kind = string

// The carriers.
const (
	QUIC Kind = "quic"
	TLS  Kind = "tls"
)

// An ALPN changes whenever one end could not talk to the other's old version.
const (
	quicALPN = "meshgate-tunnel/1"
	tlsALPN  = proxy.CarrierALPN
)

const (
	// HandshakeTimeout runs from the first packet to the first heartbeat.
	HandshakeTimeout = 5 * time.Second
	// heartbeat keeps NAT state alive, shows the gateway a new address, and
	// draws a stateless reset from a gateway that has restarted.
	heartbeat = time.Second
	// shutdownGrace is how long a tunnel that is closing may deliver its last bytes.
	shutdownGrace = time.Second

	// packetSize fits every path that QUIC runs on. Larger packets would be
	// lost for good after a failover to a link with a smaller MTU, since
	// quic-go's discovery never lowers the size it has found.
	packetSize = 1200
	// connectionIDLength makes a packet that holds one message longer than the
	// 42 bytes at or below which quic-go sends no stateless reset.
	connectionIDLength = 8
)

// Code tells the other end why a tunnel was closed.
type Code = quic.ApplicationErrorCode

// The codes.
const (
	CodeClosed Code = iota
	codeProtocolError
	CodeOverLimit
)

type messageKind byte

const (
	// kindPing asks for a kindPong with the same value, or a later one.
	kindPing messageKind = iota + 1
	kindPong
	_ // Kind 3 is not used.
	// kindRetire says that the tunnel takes no more streams.
	kindRetire
	// kindDone says that the sender has retired and has closed its last stream.
	kindDone
	// kindLoss gives the share of the sender's packets that were lost, in millionths.
	kindLoss
	// kindRoundTrip gives the site's measurement, which the gateway of a TLS carrier lacks.
	kindRoundTrip
	// These two give the gateway's timeouts, so that one file sets them for both ends.
	kindUnresponsive
	kindResume
	// kindKeyChanged says that the site would not recognise a stateless reset from the gateway's successor.
	kindKeyChanged
)

// featureResume says that an end can resume links. Both must set it in each ping and pong.
const featureResume = 1

// message is one entry of the control stream, as it is on the wire in big-endian order. Unknown kinds are ignored.
type message struct {
	Kind            messageKind
	Features, Value uint64
}
