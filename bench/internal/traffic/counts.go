package traffic

import (
	"errors"
	"maps"
	"net"
	"sync"
	"sync/atomic"
)

// maxErrorKinds bounds the list of errors, whose text the other end can vary.
const maxErrorKinds = 20

// Counts is a swarm's figures at one moment. Bytes are those of messages, in
// one direction.
type Counts struct {
	// Of the Peers, Tried have been through their first dial, Connected have a
	// link now, and Finished got every byte back at the end.
	Peers, Tried, Connected, Finished int64
	// Lost counts the links that broke, fell silent or returned wrong data.
	Lost, FailedDials int64

	BytesSent, BytesChecked, MessagesChecked int64
	// Dials times the whole handshake, up to the backend's first message.
	Dials, RoundTrips Percentiles
	// Errors counts lost links and failed dials by their cause.
	Errors map[string]int64
}

type tally struct {
	peers, tried, connected, finished        atomic.Int64
	lost, failedDials                        atomic.Int64
	bytesSent, bytesChecked, messagesChecked atomic.Int64
	dials, roundTrips                        histogram

	mu     sync.Mutex
	errors map[string]int64
}

func (t *tally) fail(counter *atomic.Int64, stage string, err error) {
	// Without their port numbers, like errors group together.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Net != "" {
		err = op.Err
	}
	kind := stage + ": " + err.Error()

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.errors == nil {
		t.errors = map[string]int64{}
	}
	if _, listed := t.errors[kind]; !listed && len(t.errors) >= maxErrorKinds {
		kind = "other"
	}
	t.errors[kind]++
	counter.Add(1)
}

func (t *tally) counts() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Counts{
		Peers: t.peers.Load(), Tried: t.tried.Load(), Connected: t.connected.Load(), Finished: t.finished.Load(),
		Lost: t.lost.Load(), FailedDials: t.failedDials.Load(),
		BytesSent: t.bytesSent.Load(), BytesChecked: t.bytesChecked.Load(), MessagesChecked: t.messagesChecked.Load(),
		Dials: t.dials.percentiles(), RoundTrips: t.roundTrips.percentiles(), Errors: maps.Clone(t.errors),
	}
}

// Plus adds up the figures of two swarms, less the percentiles.
func (c Counts) Plus(other Counts) Counts {
	sum := Counts{Errors: map[string]int64{}}
	for _, part := range []Counts{c, other} {
		sum.Peers += part.Peers
		sum.Tried += part.Tried
		sum.Connected += part.Connected
		sum.Finished += part.Finished
		sum.Lost += part.Lost
		sum.FailedDials += part.FailedDials
		sum.BytesSent += part.BytesSent
		sum.BytesChecked += part.BytesChecked
		sum.MessagesChecked += part.MessagesChecked
		for kind, count := range part.Errors {
			sum.Errors[kind] += count
		}
	}
	return sum
}
