// Package receptor knows Receptor's wire and its files: what nodes send each
// other over a link, and what a node's receptor.conf says.
package receptor

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
)

// MessageType is the first byte of every message. A node reads it without
// checking the length, so an empty message must never reach one.
type MessageType byte

// The types of message.
const (
	TypeData MessageType = iota
	TypeRouteUpdate
	TypeServiceAdvertisement
	TypeReject
)

// Is reports whether message is of this type.
func (t MessageType) Is(message []byte) bool {
	return len(message) > 0 && MessageType(message[0]) == t
}

// RouteUpdate tells the mesh of one node's links. Each end of a new link sends
// one every second until it has had the other's.
//
// Every field and its type matter, even where nothing here uses the value: they
// decide which messages parse, and so which one names the link.
type RouteUpdate struct {
	// NodeID is the node that the update describes, which may be far away.
	NodeID         string
	UpdateID       string
	UpdateEpoch    uint64
	UpdateSequence uint64
	// Connections gives the cost of the link to each neighbour.
	Connections map[string]float64
	// ForwardingNode is the sender. The first one names the link for good.
	ForwardingNode     string
	SuspectedDuplicate uint64
}

// ParseRouteUpdate reads a message as a Receptor node does, with encoding/json:
// keys match in any case, the last of several wins, and a value of the wrong
// type in any field spoils the whole update.
func ParseRouteUpdate(message []byte) (RouteUpdate, error) {
	if !TypeRouteUpdate.Is(message) {
		return RouteUpdate{}, errors.New("the message is not a route update")
	}
	var update RouteUpdate
	if err := json.Unmarshal(message[1:], &update); err != nil {
		return RouteUpdate{}, fmt.Errorf("malformed route update: %w", err)
	}
	return update, nil
}

// Sender returns the ForwardingNode of a route update. It reads that field as
// [ParseRouteUpdate] does, but is cheaper and minds no other.
func Sender(message []byte) (node string, ok bool) {
	var update struct{ ForwardingNode string }
	if !TypeRouteUpdate.Is(message) || json.Unmarshal(message[1:], &update) != nil {
		return "", false
	}
	return update.ForwardingNode, true
}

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
