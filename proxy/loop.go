package proxy

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/meshgate/meshgate/internal/pump"
)

// A backend may lead back to the gateway by way of a name, a NAT, a load balancer or
// another gateway, so no address gives it away. The hello does: it arrives again each
// time that it is forwarded, and a TLS client never repeats its random bytes.

const (
	// mostLaps leaves room for a tool that replays one hello to a backend that is slow.
	mostLaps = 16
	// helloRandomAt is past the headers of the record and the message, and the version.
	helloRandomAt = 11
)

// ErrLoop is the fault of a backend that is the gateway itself.
var ErrLoop = errors.New("it leads back to this gateway, in a loop; give the route the hop's own address")

// laps follows a hello in each of its slots, for as long as that has no answer. One
// that finds its slot taken is followed once the slot is free.
type laps [1024]struct {
	mu     sync.Mutex
	random uint64
	// chain holds the connections that have brought the hello, the true peer's first.
	chain []*connection
}

// note returns the connections before c that its hello has gone through, once they are too many.
func (l *laps) note(c *connection, hello []byte) (loop []*connection) {
	random := binary.BigEndian.Uint64(hello[helloRandomAt:])
	slot := &l[random%uint64(len(l))]
	slot.mu.Lock()
	defer slot.mu.Unlock()
	switch followed := len(slot.chain) > 0 && slot.chain[len(slot.chain)-1].unanswered(); {
	case !followed:
		clear(slot.chain)
		slot.random, slot.chain = random, append(slot.chain[:0], c)
	case slot.random != random:
	case len(slot.chain) < mostLaps:
		slot.chain = append(slot.chain, c)
	default:
		loop, slot.chain = slot.chain, nil
	}
	return loop
}

// unanswered reports that the hello has gone to a backend, which has yet to send a byte.
func (c *connection) unanswered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stage == stageOpen && c.tally[pump.Backend].Load() == 0
}

// breakLoop refuses the true peer if c's hello has been going round, and reports whether it has.
func (c *connection) breakLoop(hello []byte) bool {
	loop := c.server.laps.note(c, hello)
	if loop == nil {
		return false
	}
	first := loop[0]
	first.mu.Lock()
	b := first.backend
	first.mu.Unlock()
	b.Demote(ErrLoop)
	why := because(ReasonNoBackend, "backend %s: %v", b.Address, ErrLoop)
	first.pair.Do(func() {
		// These get no alert, which would pass for the backend's answer.
		for _, lap := range loop[1:] {
			lap.pair.Do(func() { lap.closeWith(nil, why) })
		}
		first.close(why)
	})
	c.closeWith(nil, why)
	return true
}
