// Package handoff carries live connections to another process.
//
// The stream starts with "MGHO" and a 16-bit version. Frames follow, each a
// 32-bit payload length, a 16-bit count of the descriptors attached to that
// header, and a payload, which is one gob-encoded batch. An empty frame ends
// the stream. Numbers are big-endian.
//
// Gob matches fields by name, so a release may add fields, but must never
// rename one or change its meaning. Every release reads every earlier version;
// testdata holds a sample of each. No field may be a map, since gob allocates
// one at whatever size the stream claims.
package handoff

import (
	"errors"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// Snapshot is all that one process hands to the next.
type Snapshot struct {
	LastID uint64
	// Counters has an entry with an empty host for connections without a route.
	Counters    []Counters
	Backends    []backend.State
	Connections []Connection
}

// Counters are one route's totals.
type Counters struct {
	Host        string
	Bytes       [2]uint64 // by the side that sent them
	Closed      []Closes
	DialBuckets []uint64
	DialTime    time.Duration
}

// Closes counts the connections that ended for one reason.
type Closes struct {
	Reason string
	Count  uint64
}

// Connection is one passthrough connection, at any stage.
type Connection struct {
	ID                         uint64
	StartedUnixNano            int64
	Peer, Dialed, BackendLocal netip.AddrPort
	SNI, Route, Backend        string
	Bytes                      [2]uint64
	// These three describe a connection that has no route yet.
	AwaitsProxyHeader, Plaintext bool
	TrustForwardedFrom           []netip.Prefix
	// HeldFor is how long the peer has waited for a backend, and DoomedFor how
	// long it has outlived its route. Zero means that it has not.
	HeldFor, DoomedFor time.Duration
	Pair               pump.State

	// sockets travel beside the payload, the peer's first.
	sockets []int
}

// Sockets returns the connection's descriptors, the peer's first.
func (c *Connection) Sockets() []int { return c.sockets }

// SetSockets gives the connection its descriptors.
func (c *Connection) SetSockets(sockets []int) { c.sockets = sockets }

func (c *Connection) socketCount() int {
	if c.Pair.Forwarding {
		return 2
	}
	return 1
}

// check refuses what no release writes and the engine could not run.
func (c *Connection) check() error {
	pair := &c.Pair
	routed := pair.Paused || pair.Forwarding
	switch {
	case pair.Paused && pair.Forwarding, routed != (c.Route != ""), pair.Forwarding != (c.Backend != ""):
		return errors.New("its stage and its route disagree")
	case pair.Uncounted < 0 || pair.Uncounted > len(pair.Pending[pump.Peer]):
		return errors.New("its prefix is longer than its pending bytes")
	case pair.Ending > pump.Idle, pair.Silence < 0, pair.DeadlineIn < 0:
		return errors.New("a value is out of range")
	case !pair.Forwarding && (len(pair.Pending[pump.Backend]) > 0 || pair.Finished != [2]bool{} || pair.Broken != [2]bool{}):
		return errors.New("it has the state of an open connection, but no backend")
	}
	return nil
}
