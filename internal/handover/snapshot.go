package handover

import (
	"errors"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// Snapshot is the proxy's share of the [State]. It travels as gob, in the frames of
// frames.go. Its types, with [pump.State], are the format's own, so that no other change
// to the engine or the proxy can alter it by accident.
//
// Gob matches fields by name, so a release may add fields, but must never rename
// one or change its meaning. No field may be a map, since gob allocates one at
// whatever size the stream claims.
type Snapshot struct {
	LastID uint64
	// Counters has an entry with an empty host for connections without a route.
	Counters    []Counters
	Backends    []Backend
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

// Backend is what dials have taught about one backend.
type Backend struct {
	Address string
	// Preferred is the address to keep to among those of a name.
	Preferred netip.AddrPort
	// Failure is empty while dials succeed.
	Failure    string
	DemotedFor time.Duration
	// Unfit says how it last failed a peer that it had accepted, unless it has answered since.
	Unfit            string
	AnsweredUnixNano int64
}

// Every array of two has the peer's element first.
const peer, backend = 0, 1

// Connection is one passthrough connection, at any stage.
type Connection struct {
	ID                         uint64
	StartedUnixNano            int64
	Peer, Dialed, BackendLocal netip.AddrPort
	SNI, Route, Backend        string
	Bytes                      [2]uint64
	// These four describe a connection that has no route yet.
	AwaitsProxyHeader, AwaitsRoutes, Plaintext bool
	TrustForwardedFrom                         []netip.Prefix
	// HeldFor is how long the peer has waited for a backend, and DoomedFor how
	// long it has been draining since the configuration stopped admitting it.
	// Zero means that it has not. The format fixes both names.
	HeldFor, DoomedFor time.Duration
	Pair               pump.State
	// These three are set for a resumable link, whose other end the tunnel hands over.
	LinkKey, Transport, Site string
	// Activity is what an open link was doing, or empty if the writer did not know.
	// UpdateRate and PollRate are its usual bytes a second toward the node and toward the hop.
	Activity             string
	UpdateRate, PollRate int32
	// Answered says that no payload was on its way to the node.
	Answered bool

	// sockets travel beside the payload, the peer's first.
	sockets [2]int
}

// Sockets returns the peer's descriptor and, if the pair is forwarding, the backend's.
func (c *Connection) Sockets() []int {
	if c.Pair.Forwarding {
		return c.sockets[:]
	}
	return c.sockets[:1]
}

// check refuses what no release writes and the engine could not run.
func (c *Connection) check() error {
	pair := &c.Pair
	routed := pair.Paused || pair.Forwarding
	switch {
	case pair.Paused && pair.Forwarding, routed != (c.Route != ""), pair.Forwarding != (c.Backend != ""):
		return errors.New("its stage and its route disagree")
	case pair.Uncounted < 0 || pair.Uncounted > len(pair.Pending[peer]):
		return errors.New("its prefix is longer than its pending bytes")
	case pair.Ending > pump.Idle, pair.Silence < 0, pair.DeadlineIn < 0:
		return errors.New("a value is out of range")
	case !pair.Forwarding && (len(pair.Pending[backend]) > 0 || pair.Finished != [2]bool{} || pair.Broken != [2]bool{}):
		return errors.New("it has the state of an open connection, but no backend")
	}
	return nil
}
