// Package carrier is a tunnel's connection, at either end: QUIC with mutual TLS.
// No other package imports quic-go.
//
// The site's first stream is the control stream. It carries heartbeats, each
// stream's credit, and the two messages that come before a close.
package carrier

import (
	"encoding/binary"
	"time"

	"github.com/quic-go/quic-go"
)

// The ALPN changes whenever one end could not talk to the other's old version.
const alpn = "meshgate-tunnel/1"

// QUIC names the transport in flags, logs, metrics and status.
const QUIC = "quic"

const (
	// MaxStreams bounds the connections in all the tunnels of one site.
	MaxStreams = 2048

	// HandshakeTimeout runs from the first packet to the first heartbeat.
	HandshakeTimeout = 5 * time.Second
	// Heartbeat keeps NAT state alive, shows the gateway a new address, and
	// draws a stateless reset from a gateway that has restarted.
	Heartbeat = 2 * time.Second
	// idleTimeout is longer than the 21 s of silence that Receptor bears, so
	// that the tunnel is never the first to give up.
	idleTimeout = 30 * time.Second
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

// Why a stream was cancelled.
const (
	streamClosed quic.StreamErrorCode = iota
	streamReset
)

func quicConfig(incomingStreams int64) *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:    HandshakeTimeout,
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
