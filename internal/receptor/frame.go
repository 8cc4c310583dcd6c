package receptor

import (
	"encoding/binary"
	"fmt"
	"math"
)

// On a TCP or TLS link, each message follows its length in little-endian order.
const (
	// FrameHeaderSize is the size of the length.
	FrameHeaderSize = 2
	// MaxFramedMessage is the longest message that a frame can hold.
	MaxFramedMessage = math.MaxUint16
)

// AppendFrame appends message to dst, framed for a TCP or TLS link.
func AppendFrame(dst, message []byte) ([]byte, error) {
	if len(message) > MaxFramedMessage {
		return dst, fmt.Errorf("a message of %d bytes is over the limit of %d for a TCP link", len(message), MaxFramedMessage)
	}
	return append(binary.LittleEndian.AppendUint16(dst, uint16(len(message))), message...), nil
}

// FrameLength returns the length of the message that follows header, which
// must hold at least [FrameHeaderSize] bytes.
func FrameLength(header []byte) int {
	return int(binary.LittleEndian.Uint16(header))
}

// CutFrame returns the first message in stream and what follows it. If that
// message is not all there yet, ok is false and rest is stream.
func CutFrame(stream []byte) (message, rest []byte, ok bool) {
	if len(stream) < FrameHeaderSize {
		return nil, stream, false
	}
	end := FrameHeaderSize + FrameLength(stream)
	if len(stream) < end {
		return nil, stream, false
	}
	return stream[FrameHeaderSize:end], stream[end:], true
}
