package proxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

// BackendHandshake readies a socket that has reached the backend at address.
type BackendHandshake = func(ctx context.Context, backend net.Conn, address string) error

// DialBackend connects to one of the route's backends as passthrough does, with
// failover, holding and any PROXY header. It calls [Conn.Admit] if need be.
// Cancel ctx if the peer goes away meanwhile.
//
// Handshake, if not nil, runs on each dialled socket within the backend_reply
// timeout. If it fails, the next backend is tried, unless its error is a
// [*CloseError] whose reason does not blame the backend.
//
// The error is a [*CloseError], or ctx's cause. The server closes the returned
// connection when the handler returns, or when DialBackend is called again.
func (c *Conn) DialBackend(ctx context.Context, handshake BackendHandshake) (net.Conn, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	if err := c.admit(); err != nil {
		return nil, err
	}
	search := &c.owner.setup.search
	driver := newCallDriver(ctx, c, search, handshake != nil)
	defer driver.close()

	var rejected []*backend.Backend
	for search.tried = nil; ; {
		socket, err := driver.run()
		if err != nil {
			return nil, err
		}
		b := c.owner.backend
		conn, failure := c.greet(ctx, b, socket, handshake)
		switch {
		case failure == nil:
			b.Answered()
			if r, _ := c.owner.currentRoute(); !r.NotMesh {
				pump.Batch(c.socket, c.sockets()[pump.Backend])
			}
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case failure.Reason != ReasonNoBackend && failure.Reason != ReasonBackendSilent:
			return nil, failure
		}
		// It is up but unfit, so holding would not help.
		b.Demote(errors.New(failure.Detail))
		search.tried = append(search.tried, b)
		rejected = append(rejected, b)
		r, _ := c.owner.currentRoute()
		if other := backend.Choose(r.backends, slices.Concat(search.tried, rejected), false); other == nil || !other.Up() {
			return nil, failure
		}
	}
}

// greet sends any PROXY header on a dialled socket, and runs the handshake.
func (c *Conn) greet(ctx context.Context, b *backend.Backend, dialed net.Conn, handshake BackendHandshake) (net.Conn, *CloseError) {
	conn := new(c.owner.counted(dialed, pump.Peer, c.lastWrite))
	socket := conn.socket
	c.setBackend(socket)
	// Not a deadline on the socket, which would pass even if the reply is there to be read.
	ctx, cancel := resource.WithTimeout(ctx, c.Timeouts().BackendReply)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })

	prefix, err := c.owner.proxyPrefix()
	if err == nil && prefix != nil {
		_, err = socket.Write(prefix)
	}
	if err == nil && handshake != nil {
		err = handshake(ctx, conn, b.Address)
	}
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err == nil {
		_ = socket.SetDeadline(time.Time{})
		return conn, nil
	}

	socket.Close()
	if why, ok := errors.AsType[*CloseError](err); ok {
		return nil, why
	}
	causes := errors.Join(err, context.Cause(ctx))
	if errors.Is(causes, context.DeadlineExceeded) || errors.Is(causes, os.ErrDeadlineExceeded) {
		return nil, c.owner.backendSilent(b)
	}
	return nil, because(ReasonNoBackend, "the handshake with %s failed: %v", b.Address, err)
}

func (c *Conn) setBackend(socket pump.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.backend != nil {
		c.backend.Close()
	}
	c.backend = socket
	if c.closed {
		socket.Close()
	}
}

// callDriver is the [searchDriver] of one call to DialBackend, whose goroutine
// has the turn and waits for the search's events in run.
type callDriver struct {
	ctx    context.Context
	cancel context.CancelFunc
	conn   *Conn
	search *search
	tasks  chan func()
	// paced says that a handshake follows each dial, so the dial waits for a slot.
	paced bool

	// The rest belongs to the turn.
	freeSlot, cancelDial, stopDeadline func()
	deadline                           context.Context
	dialed                             chan dialResult // nil unless a dial is in progress
	refusal                            *CloseError
}

type dialResult struct {
	socket net.Conn
	err    error
}

func newCallDriver(ctx context.Context, conn *Conn, search *search, paced bool) *callDriver {
	nothing := func() {}
	d := &callDriver{
		conn: conn, search: search, tasks: make(chan func()), paced: paced,
		freeSlot: nothing, cancelDial: nothing, stopDeadline: nothing,
	}
	d.ctx, d.cancel = context.WithCancel(ctx)
	search.driver, search.done = d, func(_ *connection, refusal *CloseError) { d.refusal = refusal }
	conn.owner.mu.Lock()
	defer conn.owner.mu.Unlock()
	conn.owner.extra.driver = d
	return d
}

// run drives the search until it has reached a backend.
func (d *callDriver) run() (net.Conn, error) {
	d.awaitSlot()
	for step := d.search.next; d.ctx.Err() == nil; {
		step()
		if d.refusal != nil {
			return nil, d.refusal
		}
		held := d.conn.owner.stage == stageHeld
		if held {
			d.freeSlot()
		}
		select {
		case step = <-d.tasks:
		case <-d.deadline.Done(): // Or the call has ended.
			step = d.search.expired
		case result := <-d.dialed:
			if result.err == nil {
				d.search.dialed(pump.AddrPort(result.socket.LocalAddr()), nil)
				return result.socket, nil
			}
			step = func() { d.search.dialed(netip.AddrPort{}, result.err) }
		}
		if held {
			d.awaitSlot()
		}
	}
	return nil, context.Cause(d.ctx)
}

func (d *callDriver) awaitSlot() {
	d.freeSlot()
	if !d.paced {
		return
	}
	r, _ := d.conn.owner.currentRoute()
	began := time.Now()
	d.freeSlot = r.pace.Wait(d.ctx)
	if !d.search.heldSince.IsZero() {
		d.search.heldSince = d.search.heldSince.Add(time.Since(began)) // That was no wait for a backend.
	}
}

func (d *callDriver) close() {
	d.cancel()
	d.stopDeadline()
	d.freeSlot()
	d.search.endHold()
}

func (d *callDriver) Do(task func()) {
	go func() {
		select {
		case d.tasks <- task:
		case <-d.ctx.Done():
		}
	}()
}

func (d *callDriver) SetDeadline(in time.Duration) {
	d.stopDeadline()
	d.deadline, d.stopDeadline = resource.WithTimeout(d.ctx, in)
}

func (d *callDriver) Dial(addr netip.AddrPort) error {
	ctx, cancel := context.WithCancel(d.ctx)
	dialed := make(chan dialResult)
	d.dialed, d.cancelDial = dialed, cancel
	go func() {
		defer cancel()
		socket, err := pump.DialTCP(ctx, addr)
		select {
		case dialed <- dialResult{socket, err}:
		case <-ctx.Done():
			if err == nil {
				socket.Close()
			}
		}
	}()
	return nil
}

func (d *callDriver) CancelDial() {
	d.cancelDial()
	d.dialed = nil
}
