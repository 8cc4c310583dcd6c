package pump

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"time"
)

// Engine runs pairs.
type Engine interface {
	// Listen takes the listener over, even if it fails. Nothing is accepted
	// before both Start and the listener's Open.
	Listen(net.Listener, Acceptor) (Listener, error)
	// SetTimeouts applies to the pairs that are already forwarding too.
	SetTimeouts(Timeouts)
	Start()
	// Ping returns once every event loop has answered, or with ctx's cause.
	// An engine that is frozen or has not started counts as answering.
	Ping(ctx context.Context) error
	// Close stops the engine and closes what is left without telling any owner.
	// Close the listeners first.
	Close()
}

// Movable is an engine whose pairs can move to another process.
type Movable interface {
	Engine
	// Serve makes a pair of a socket that was accepted elsewhere, and takes it
	// over even if it fails. The acceptor hears of it on the pair's turn.
	Serve(*net.TCPConn, Acceptor) error
	// Freeze stops all I/O and shows each pair to visit. The caller has every pair's
	// turn until it calls thaw; with moved set, thaw lets the pairs go unharmed.
	Freeze(visit func(Frozen)) (thaw func(moved bool), err error)
	// Adopt rebuilds the pairs that another process froze, and asks own for the
	// owner of each. It takes their sockets over even if it fails, and does no I/O
	// on them. Call it only before Start, until which the caller has every turn.
	Adopt(frozen []Frozen, own func(index int, pair Pair) Owner) error
}

// Listener is a listening socket that an engine has taken over.
type Listener interface {
	// Open lets it accept. Whatever can fail was done by Listen.
	Open()
	// File returns a duplicate of the socket.
	File() (*os.File, error)
	Close() error
}

// Acceptor hears from a listener. Its methods must not block.
type Acceptor interface {
	// Accepted runs on the new pair's turn.
	Accepted(pair Pair, peer netip.AddrPort) Owner
	// AcceptFailed reports a lack of resources. The listener rests, then goes on.
	AcceptFailed(error)
}

// Owner steers one pair. Its methods run on the pair's turn: they never
// overlap, and must not block.
type Owner interface {
	// Received gives all that the peer has sent so far, until Pause.
	Received(opening []byte)
	// PeerFinished reports a FIN from the peer before Forward.
	PeerFinished()
	// Dialed reports the result of Dial.
	Dialed(local netip.AddrPort, err error)
	// Expired reports that the time given to SetDeadline has passed.
	Expired()
	// HungUp reports the first sign of the end. The other direction may go on for a while.
	HungUp()
	// Ended reports that the pair is closing by itself. The detail may be nil.
	// Dropped counts the bytes that came from one side and never reached the other.
	Ended(ending Ending, detail error, dropped uint64)
	// Tallies returns where the pair counts the bytes that it delivers.
	Tallies() (own, shared *Tally)
}

// Pair is a peer's socket and, later, its backend's. Except for Do, its
// methods may be called only on its turn.
type Pair interface {
	// Do runs task on the pair's turn, later, unless the pair is gone by then.
	Do(task func())
	// LocalAddr is the address that the peer dialled.
	LocalAddr() netip.AddrPort
	// SetDeadline schedules Expired. The backend's first byte cancels it.
	SetDeadline(in time.Duration)
	// Discard drops the first n opening bytes, and returns the rest in place
	// of the slice that was given to Received.
	Discard(n int) []byte
	// Pause ends the calls to Received.
	Pause()
	// Dial connects to a backend. Unless it fails at once, Dialed follows.
	Dial(netip.AddrPort) error
	// CancelDial abandons the dial in progress, if any.
	CancelDial()
	// Forward, called from Dialed, sends the prefix and the opening bytes to
	// the backend and then all that follows. The prefix is not counted.
	Forward(prefix []byte)
	// Detach, called from Received, ends the pair and yields the peer's socket.
	Detach() (net.Conn, error)
	// SetPrompt says that every read is passed on at once: none is batched or gathered.
	SetPrompt(bool)
	// SetCongestion applies a choice of congestion control to the peer's socket, and
	// reports whether it set one. A path can change, so call it again from time to time.
	SetCongestion(choice string) (changed bool)
	// Sample describes one side's socket. It works during Ended too.
	Sample(Side) Sample
	// Abort makes the Close that must follow reset each side whose stream it cuts
	// short, and returns how many bytes that drops.
	Abort() (dropped uint64)
	// Close ends the pair, after sending the peer any refusal. Ended is not called.
	Close(refusal []byte)
}

// Timeouts bounds the silence of a pair that is forwarding.
type Timeouts struct {
	Idle, HalfClose time.Duration
	// Unresponsive is how long a side may fail to acknowledge.
	Unresponsive time.Duration
}

// DefaultUnresponsive is above the 21 s of silence after which Receptor itself
// gives a link up, so a link that is cut for it was dead already.
const DefaultUnresponsive = 45 * time.Second

var initialTimeouts = Timeouts{Idle: time.Hour, HalfClose: time.Hour, Unresponsive: DefaultUnresponsive}

const (
	// refusalLinger is how long a refused peer may go on sending. Closing over
	// unread bytes resets the socket, which can destroy the refusal.
	refusalLinger = time.Second
	// maxLingering bounds the descriptors that refused peers hold in this way.
	maxLingering = 16
	// acceptRest is the pause after a failed accept.
	acceptRest = 50 * time.Millisecond
	// copyBufferSize is about where splicing starts to beat copying.
	copyBufferSize = 64 << 10
)

// Side names one socket of a pair, and the flow of bytes that is read from it.
type Side uint8

// The two sides.
const (
	Peer Side = iota
	Backend
	sides
)

func (s Side) other() Side { return s ^ 1 }

// Tally counts delivered bytes by the side that sent them.
type Tally [2]atomic.Uint64

// Frozen is a pair at rest. Its sockets stay the engine's, and the backend's
// counts only if it is forwarding.
type Frozen struct {
	Owner   Owner
	State   State
	Sockets [2]int
}

// State is all that a pair needs to go on in another process. Its field names
// are part of the hand-off format.
type State struct {
	// Paused means that the hello is whole, and Forwarding that a backend has been reached.
	Paused, Forwarding bool
	// Pending holds the bytes read from each side and not yet delivered.
	Pending [2][]byte
	// Uncounted is what remains of the prefix at the start of Pending[Peer].
	Uncounted int
	// Finished says whose FIN has been passed on, and Broken whose socket failed.
	Finished, Broken [2]bool
	Ending           Ending
	Silence          time.Duration
	// Discarded counts the bytes that came for a side after it had broken.
	Discarded uint64
	// DeadlineIn is zero if the owner has no deadline.
	DeadlineIn time.Duration
}
