// Package backend knows where each backend is, whether it is up, and which
// one a connection should try next.
//
// Health comes from real dials. Only a backend that is down is probed, because
// each probe that gets through adds an error to the hop's log.
package backend

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// demotion is how long a backend that accepted and then failed a peer comes last.
const demotion = 30 * time.Second

// mostHangUps is how many peers in a row a backend may close without a byte before
// it is unfit. One or two may have sent it nonsense.
const mostHangUps = 3

var errHangsUp = errors.New("it accepts connections and closes them without sending a byte, as a forwarder to a stopped hop does")

// Backend is one host:port. Routes that name the same one share it.
type Backend struct {
	Address string

	pool   *Pool
	host   string
	port   uint16
	named  bool
	active atomic.Int64
	// unfit says how it last failed a peer that it had accepted, until it next answers.
	unfit      atomic.Pointer[error]
	answeredAt atomic.Int64
	// hangUps counts the connections that it has closed without a byte since then.
	hangUps atomic.Int64

	mu           sync.Mutex
	addrs        []netip.AddrPort // never changed in place
	resolvedAt   time.Time
	lookup       *lookup // the one in progress, if any
	slowDNS      bool    // the last look-up took longer than anyone waits
	succeededAt  time.Time
	demotedUntil time.Time
	lastError    error
	stopProbing  context.CancelFunc
	retired      bool
}

func newBackend(pool *Pool, address string) *Backend {
	b := &Backend{Address: address, pool: pool, stopProbing: func() {}}
	if addr, err := netip.ParseAddrPort(address); err == nil {
		b.addrs = []netip.AddrPort{addr}
		return b
	}
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(port, 10, 16)
	b.host, b.port, b.named = host, uint16(number), true
	return b
}

// Up is true until a dial fails.
func (b *Backend) Up() bool { return b.LastError() == nil }

// Active counts the connections that are dialling or using the backend.
func (b *Backend) Active() int { return int(b.active.Load()) }

// Acquire counts a connection until its Release.
func (b *Backend) Acquire() { b.active.Add(1) }

// Release undoes Acquire.
func (b *Backend) Release() { b.active.Add(-1) }

// LastError says why the backend is down, or is nil.
func (b *Backend) LastError() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lastError
}

// Succeeded records a dial that reached addr.
func (b *Backend) Succeeded(addr netip.AddrPort) {
	b.mu.Lock()
	b.addrs = withFirst(b.addrs, addr)
	b.succeededAt = time.Now()
	wasDown := b.lastError != nil
	b.lastError = nil
	b.stopProbing()
	b.mu.Unlock()
	if wasDown {
		b.pool.Changed(b, nil)
	}
}

// Failed records a dial that reached none of the addresses. It means nothing
// if another dial has succeeded since it began.
func (b *Backend) Failed(began time.Time, err error) {
	b.mu.Lock()
	wentDown := false
	if !b.succeededAt.After(began) {
		wentDown = b.lastError == nil
		b.lastError = err
		b.resolvedAt = time.Time{}
	}
	if wentDown && !b.retired {
		b.stopProbing = b.pool.startProbing(b)
	}
	b.mu.Unlock()
	if wentDown {
		b.pool.Changed(b, err)
	}
}

// Demote puts a backend behind the others for a while. A probe cannot tell
// when one that accepts and then stays silent has recovered.
func (b *Backend) Demote(why error) {
	b.mu.Lock()
	b.demotedUntil = time.Now().Add(demotion)
	b.mu.Unlock()
	if b.unfit.Swap(&why) == nil && b.Up() {
		b.pool.Changed(b, why)
	}
}

// rank is lowest for the backend to try first.
func (b *Backend) rank() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.lastError != nil:
		return 2
	case time.Now().Before(b.demotedUntil):
		return 1
	default:
		return 0
	}
}

func (b *Backend) retire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.retired = true
	b.stopProbing()
}

// Answered records that the backend has sent bytes, and so is fit again.
func (b *Backend) Answered() {
	b.answeredAt.Store(time.Now().UnixNano())
	b.hangUps.Store(0)
	wasUnfit := b.unfit.Swap(nil) != nil
	if wasUnfit && b.Up() {
		b.pool.Changed(b, nil)
	}
}

// HungUp records that the backend closed a connection without sending a byte.
func (b *Backend) HungUp() {
	if b.hangUps.Add(1) >= mostHangUps {
		b.Demote(errHangsUp)
	}
}

// Health is what an operator is told. A backend that accepts and then fails its
// peers is down too, although it is still dialled, as only a peer can show that
// it has recovered. The time is zero if it has never answered.
func (b *Backend) Health() (answered time.Time, failure error) {
	if at := b.answeredAt.Load(); at != 0 {
		answered = time.Unix(0, at)
	}
	if unfit := b.unfit.Load(); unfit != nil {
		failure = *unfit
	}
	return answered, cmp.Or(b.LastError(), failure)
}
