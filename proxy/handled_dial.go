package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/timeout"
	"github.com/meshgate/meshgate/proxy/internal/backend"
)

var errReconsider = errors.New("the route or its backends changed")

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
func (c *Conn) DialBackend(ctx context.Context, handshake func(ctx context.Context, backend net.Conn, address string) error) (net.Conn, error) {
	c.steering.Lock()
	defer c.steering.Unlock()
	if err := c.admit(); err != nil {
		return nil, err
	}
	owner := c.owner
	search := &owner.setup.search
	search.tried = nil
	defer owner.endHold()

	var rejected []*backend.Backend
	done := func() {}
	defer func() { done() }()
	for ctx.Err() == nil {
		if done(); handshake != nil {
			done = c.awaitDial(ctx)
		}
		b, refusal := owner.nextBackend()
		if refusal != nil {
			return nil, refusal
		}
		if b == nil {
			done()
			c.waitHeld(ctx)
			continue
		}
		socket, err := c.dial(ctx, b)
		switch {
		case err == nil:
			conn, failure := c.greet(ctx, b, socket, handshake)
			if failure == nil {
				return conn, nil
			}
			if ctx.Err() != nil {
				break
			}
			if failure.Reason != ReasonNoBackend && failure.Reason != ReasonBackendSilent {
				return nil, failure
			}
			// It is up but unfit, so holding would not help.
			b.Demote()
			search.tried, rejected = append(search.tried, b), append(rejected, b)
			if other := backend.Choose(owner.currentRoute().backends, slices.Concat(search.tried, rejected), false); other == nil || !other.Up() {
				return nil, failure
			}
		case errors.Is(err, errReconsider):
			search.tried = nil
		case ctx.Err() == nil:
			if refusal := owner.dialFailed(err); refusal != nil {
				return nil, refusal
			}
		}
	}
	return nil, context.Cause(ctx)
}

func (c *Conn) waitHeld(ctx context.Context) {
	c.owner.setStage(stageHeld)
	select {
	case <-c.owner.extra.woken:
		c.owner.setup.search.tried = nil
	case <-time.After(c.owner.holdLeft()):
	case <-ctx.Done():
	}
}

// dial tries each of b's addresses, and gives up early if a wake-up shows a better way.
func (c *Conn) dial(ctx context.Context, b *backend.Backend) (net.Conn, error) {
	owner := c.owner
	began, held := owner.setup.search.began, !owner.setup.search.heldSince.IsZero()
	ctx, cancel := context.WithCancelCause(ctx)
	watching := make(chan struct{})
	go func() {
		defer close(watching)
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
			case <-owner.extra.woken:
				if !owner.dialIsPromising(b, began, held) {
					cancel(errReconsider)
				}
			}
		}
	}()
	defer func() { cancel(nil); <-watching }()

	resolving, stop := timeout.Context(ctx, owner.dialTime())
	addrs, err := b.Resolve(resolving)
	if stop(); err != nil && isTimeout(context.Cause(resolving)) {
		err = errDialTimeout
	}
	for _, addr := range addrs {
		var socket net.Conn
		if socket, err = dialWithin(ctx, owner.dialTime(), addr); err == nil {
			owner.dialSucceeded(addr, pump.AddrPort(socket.LocalAddr()))
			return socket, nil
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return nil, err
}

func dialWithin(ctx context.Context, limit time.Duration, addr netip.AddrPort) (net.Conn, error) {
	ctx, cancel := timeout.Context(ctx, limit)
	defer cancel()
	socket, err := pump.DialTCP(ctx, addr)
	if err != nil && isTimeout(context.Cause(ctx)) {
		return nil, errDialTimeout
	}
	return socket, err
}

func isTimeout(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

// greet sends any PROXY header on a dialled socket, and runs the handshake.
func (c *Conn) greet(ctx context.Context, b *backend.Backend, dialed net.Conn, handshake func(context.Context, net.Conn, string) error) (net.Conn, *CloseError) {
	socket := c.owner.server.streams.Wrap(dialed)
	c.setBackend(socket)
	// Not a deadline on the socket, which would pass even if the reply is there to be read.
	ctx, cancel := timeout.Context(ctx, c.Timeouts().BackendReply)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })

	conn := new(meter(socket, c.owner, pump.Peer, c.lastWrite))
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
	if isTimeout(errors.Join(err, context.Cause(ctx))) {
		return nil, c.owner.backendSilent(b)
	}
	return nil, &CloseError{ReasonNoBackend, fmt.Sprintf("the handshake with %s failed: %v", b.Address, err)}
}

func (c *Conn) setBackend(socket pump.Stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.backend != nil {
		c.backend.Close()
	}
	if c.backend = socket; c.closed {
		socket.Close()
	}
}
