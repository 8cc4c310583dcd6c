package resource

import (
	"container/list"
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// maxInput bounds what a peer may send in one handshake, which crypto/tls would
// otherwise let grow to several times this. A long RSA-4096 chain takes 8 KiB.
const maxInput = 96 << 10

var errTooLarge = fmt.Errorf("a TLS handshake of more than %d KiB", maxInput>>10)

// Observer is told while a handshake waits for a slot, which is no fault of its peer's.
type Observer interface {
	Queued()
	// Resumed returns an error if the peer has left meanwhile, so that no work is spent on it.
	Resumed() error
}

type observerKey struct{}

// Observe returns a context whose handshakes report to observer.
func Observe(ctx context.Context, observer Observer) context.Context {
	return context.WithValue(ctx, observerKey{}, observer)
}

// Handshake is one handshake's entry in a queue. One goroutine at a time may use it.
type Handshake struct {
	queue    *Queue
	ctx      context.Context
	observer Observer
	from     Source
	granted  chan struct{}

	// The queue's lock guards the rest.
	started, hasSlot bool
	// counted is true while it takes up room among those under way.
	counted bool
	// isTunnel is true while it has a place among the tunnels.
	isTunnel bool
	list     *list.List
	entry    *list.Element
	since    time.Time // when it entered its list, or began its slot
	source   *sourceLine
	socket   net.Conn
	err      error
}

func (q *Queue) newHandshake(ctx context.Context, from netip.Addr) *Handshake {
	observer, _ := ctx.Value(observerKey{}).(Observer)
	return &Handshake{queue: q, ctx: ctx, observer: observer, from: SourceOf(from), granted: make(chan struct{}, 1)}
}

// Accept waits for the first slot of a handshake that a peer has asked for.
// Call it before allocating anything large, and then [Handshake.End].
func (q *Queue) Accept(ctx context.Context, from netip.Addr) (*Handshake, error) {
	h := q.newHandshake(ctx, from)
	return h, q.acquire(h)
}

// Dial is [Queue.Accept] for a handshake that this process asks for. It goes
// ahead of new peers, since one that is already let in depends on it.
func (q *Queue) Dial(ctx context.Context) (*Handshake, error) {
	h := q.newHandshake(ctx, netip.Addr{})
	h.started = true
	return h, q.acquire(h)
}

// End leaves the queue, whether the handshake worked or not. It may be called again.
func (h *Handshake) End() { h.queue.leave(h, net.ErrClosed) }

// Run calls shake, and then End. The connection that shake is given to run TLS
// over gives up the slot for each read and write, and afterwards is just socket.
func (h *Handshake) Run(socket net.Conn, shake func(net.Conn) error) error {
	h.queue.mu.Lock()
	h.socket = socket
	h.queue.mu.Unlock()
	conn := &slotConn{Conn: socket, handshake: h}
	defer h.End()
	defer func() { conn.handshake = nil }()
	return shake(conn)
}

type slotConn struct {
	net.Conn
	handshake *Handshake
	input     int
}

func (c *slotConn) Read(p []byte) (int, error) {
	if c.handshake == nil {
		return c.Conn.Read(p)
	}
	if c.input > maxInput {
		return 0, errTooLarge
	}
	n, err := c.withoutSlot(c.Conn.Read, p)
	c.input += n
	return n, err
}

func (c *slotConn) Write(p []byte) (int, error) {
	if c.handshake == nil {
		return c.Conn.Write(p)
	}
	return c.withoutSlot(c.Conn.Write, p)
}

func (c *slotConn) withoutSlot(transfer func([]byte) (int, error), p []byte) (int, error) {
	h := c.handshake
	h.queue.release(h, 0)
	n, err := transfer(p)
	if refused := h.queue.acquire(h); refused != nil {
		return 0, refused
	}
	return n, err
}
