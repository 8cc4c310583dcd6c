// Package receptor knows Receptor's wire and its files: what nodes send each
// other over a link, and what a node's receptor.conf says.
package receptor

import (
	"encoding/json"
	"errors"
	"fmt"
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

// MTU is the most data that a node puts in one packet.
const MTU = 16384

// ErrNotRouteUpdate is returned for a message that is empty or of another type.
var ErrNotRouteUpdate = errors.New("the message is not a route update")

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
		return RouteUpdate{}, ErrNotRouteUpdate
	}
	var update RouteUpdate
	if err := json.Unmarshal(message[1:], &update); err != nil {
		return RouteUpdate{}, fmt.Errorf("malformed route update: %w", err)
	}
	return update, nil
}

// Encode returns the update as a message. It fails only on a cost that is not finite.
func (u RouteUpdate) Encode() ([]byte, error) {
	body, err := json.Marshal(u)
	if err != nil {
		return nil, fmt.Errorf("encode route update: %w", err)
	}
	return append([]byte{byte(TypeRouteUpdate)}, body...), nil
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
