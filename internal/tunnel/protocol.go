// Package tunnel carries a site's connections to the gateway over QUIC, so
// that they outlive a change of the site's address.
//
// A [Site] accepts local peers and opens one stream for each. A [Gateway]
// hands each stream to the proxy as if it had been accepted there. The streams
// hold the peers' bytes and nothing else, so a site cannot name a destination.
//
// The site's first stream is the control stream. It carries heartbeats, each
// stream's credit, and the leave-taking before a close.
package tunnel

import (
	"encoding/binary"
	"time"

	"github.com/quic-go/quic-go"
)

// The ALPN changes whenever one end could not talk to the other's old version.
const alpn = "meshgate-tunnel/1"

// The names of the transports, in flags, logs, metrics and status.
const (
	transportQUIC = "quic"
	transportTCP  = "tcp"
)

const (
	maxStreamsPerSite = 2048
	maxTunnelsPerSite = 4

	handshakeTimeout = 5 * time.Second
	// heartbeat keeps NAT state alive, shows the gateway a new address, and
	// draws a stateless reset from a gateway that has restarted.
	heartbeat = 2 * time.Second
	// idleTimeout is longer than the 21 s of silence that Receptor bears, so
	// that the tunnel is never the first to give up.
	idleTimeout = 30 * time.Second
	// partingTime is how long a tunnel that is closing may deliver its last bytes.
	partingTime = time.Second

	// packetSize fits every path that QUIC runs on. Larger packets would be
	// lost for good after a failover to a link with a smaller MTU, since
	// quic-go's discovery never lowers the size it has found.
	packetSize = 1200
	// connectionIDLength makes a packet that holds one message longer than the
	// 42 bytes at or below which quic-go sends no stateless reset.
	connectionIDLength = 8
)

// Why a tunnel was closed.
const (
	codeClosed quic.ApplicationErrorCode = iota
	codeProtocolError
	codeOverLimit
)

// Why a stream was cancelled.
const (
	streamClosed quic.StreamErrorCode = iota
	streamReset
)

func quicConfig(incomingStreams int64) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:    handshakeTimeout,
		MaxIdleTimeout:          idleTimeout,
		InitialPacketSize:       packetSize,
		DisablePathMTUDiscovery: true,
		MaxIncomingStreams:      incomingStreams,
		MaxIncomingUniStreams:   -1,
		// A reset then waits for the bytes that were written before it.
		EnableStreamResetPartialDelivery: true,

		InitialStreamReceiveWindow:     quicStreamWindow,
		MaxStreamReceiveWindow:         quicStreamWindow,
		InitialConnectionReceiveWindow: quicConnectionWindow,
		MaxConnectionReceiveWindow:     quicConnectionWindow,
	}
}

type messageKind byte

const (
	// kindPing asks for a kindPong with the same value, or a later one.
	kindPing messageKind = iota + 1
	kindPong
	// kindCredit lets the other end write stream up to the offset in value.
	kindCredit
	// kindRetire says that the tunnel takes no more streams.
	kindRetire
	// kindDone says that the sender has retired and has closed its last stream.
	kindDone
)

// message is one entry of the control stream. Unknown kinds are ignored.
type message struct {
	kind   messageKind
	stream quic.StreamID
	value  uint64
}

const messageSize = 1 + 8 + 8

func (m message) appendTo(b []byte) []byte {
	b = append(b, byte(m.kind))
	b = binary.BigEndian.AppendUint64(b, uint64(m.stream))
	return binary.BigEndian.AppendUint64(b, m.value)
}

func parseMessage(b [messageSize]byte) message {
	return message{
		kind:   messageKind(b[0]),
		stream: quic.StreamID(binary.BigEndian.Uint64(b[1:])),
		value:  binary.BigEndian.Uint64(b[9:]),
	}
}

// signal wakes the goroutine that waits on a channel of capacity one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
