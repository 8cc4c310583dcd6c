package proxy

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
)

// Handler takes over the connections of a route, in place of passthrough.
type Handler interface {
	// ServeConn serves one connection and returns when it has ended; the
	// server then closes its sockets. A [*CloseError] gives the reason to log.
	//
	// When the server ends the connection it cancels ctx with a *CloseError as
	// the cause. The handler then has a second to close both sides in good order.
	//
	// A panic in this call resets both sides and is logged as
	// [ReasonInternalError]. Other connections go on.
	ServeConn(ctx context.Context, conn *Conn) error
}

// handlerGrace is how long a handler has to close both sides in good order once it is told to stop.
const handlerGrace = time.Second

// Conn is a peer's connection in the hands of a [Handler]. Reading starts from
// the peer's first byte after any PROXY header.
//
// The server counts the bytes written to it and to its backend, and enforces
// the hello and idle timeouts.
type Conn struct {
	countedConn
	// unread is what the server read to find the route.
	unread []byte
	// moved says that another process has the connection.
	moved atomic.Bool

	// turn is held by Admit and DialBackend, and for the connection's end.
	turn sync.Mutex

	// unacked belongs to watchSilence: what the kernel had yet to deliver at its last look.
	unacked int

	mu      sync.Mutex
	backend pump.Conn
	timer   *resource.Timer
	closed  bool
	// queuedFor is the time spent in the handshake queue before queuedSince, which is zero outside it.
	queuedFor   time.Duration
	queuedSince time.Time
}

// socket is embedded under this name, so that a handler cannot write past the count.
type socket = pump.Conn

// countedConn counts what is written to it as coming from one side.
type countedConn struct {
	socket
	owner *connection
	from  pump.Side
	// lastWrite is the connection's age at its last write, either way.
	lastWrite *atomic.Int64
}

func (c *connection) counted(conn net.Conn, from pump.Side, lastWrite *atomic.Int64) countedConn {
	return countedConn{c.server.portable.Wrap(conn), c, from, lastWrite}
}

// Write implements [net.Conn].
func (m *countedConn) Write(data []byte) (int, error) {
	n, err := m.socket.Write(data)
	if n > 0 {
		m.owner.tally[m.from].Add(uint64(n))
		m.owner.counters.Bytes[m.from].Add(uint64(n))
		m.lastWrite.Store(int64(time.Since(m.owner.started)))
	}
	return n, err
}

// Read implements [net.Conn].
func (c *Conn) Read(buf []byte) (int, error) {
	if c.unread == nil {
		return c.socket.Read(buf)
	}
	n := copy(buf, c.unread)
	c.unread = c.unread[n:]
	if len(c.unread) == 0 {
		c.unread = nil
	}
	return n, nil
}

// WaitRead blocks until a Read is unlikely to, so that an idle connection needs
// no buffer. It returns [errors.ErrUnsupported] where it cannot tell. The
// connection from [Conn.DialBackend] has this method too, and CloseWrite and SetLinger.
func (c *Conn) WaitRead() error {
	if c.unread != nil {
		return nil
	}
	return c.socket.WaitRead()
}

// Info describes the connection. Its Peer is the true source, which
// RemoteAddr is not behind a load balancer.
func (c *Conn) Info() ConnInfo { return c.owner.info() }

// Logger returns the server's.
func (c *Conn) Logger() *slog.Logger { return c.owner.server.log }

// Plaintext reports whether the peer opened with an HTTP request, not a ClientHello.
func (c *Conn) Plaintext() bool { return c.owner.plaintext }

// Timeouts returns the timeouts now in force.
func (c *Conn) Timeouts() Timeouts { return *c.owner.timeouts() }

// Handlers returns the handlers that now have a say over the connection: its
// route's latest, and the one that a redial would meet, if a reload has given
// the name to another route. Either may be nil.
func (c *Conn) Handlers() (own, redial Handler) {
	owner := c.owner
	owner.mu.Lock()
	defer owner.mu.Unlock()
	if match := owner.server.table.Load().match([]byte(owner.sni), owner.extra.dialed.Addr()); match != nil {
		redial = match.Handler
	}
	return owner.route.Handler, redial
}

// SetNode names the peer in logs and in [ConnInfo].
func (c *Conn) SetNode(node string) {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	c.owner.extra.node = node
}

// Admit says that the peer has finished its handshake. Until then it is under
// the hello timeout and may be shed; from then on it counts against the
// limits. Past one of them, Admit returns a [*CloseError].
func (c *Conn) Admit() error {
	c.turn.Lock()
	defer c.turn.Unlock()
	return c.admit()
}

func (c *Conn) admit() error {
	switch {
	case c.owner.stage == stageClosed:
		return net.ErrClosed
	case c.owner.admitted:
		return nil
	}
	if refusal := c.owner.admit(); refusal != nil {
		return refusal
	}
	return nil
}

// giveToHandler gives the connection to a handler, in a goroutine of its own.
func (c *connection) giveToHandler(handler Handler, opening []byte) {
	c.server.opening.SetBytes(&c.setup.openingEntry, len(opening))
	unread := bytes.Clone(opening)
	ctx, cancel := context.WithCancelCause(c.server.ctx)
	c.mu.Lock()
	c.dialedAddr() // While the pair can still say.
	c.extra.cancel = cancel
	if c.extra.interrupted != nil {
		cancel(c.extra.interrupted)
	}
	c.mu.Unlock()

	socket, err := c.pair.Detach()
	if err != nil {
		cancel(err)
		c.finish(overLimit(err))
		return
	}
	conn := &Conn{countedConn: c.counted(socket, pump.Backend, new(atomic.Int64)), unread: unread}
	c.mu.Lock()
	c.extra.conn = conn
	c.mu.Unlock()
	c.server.background.Go(func() { conn.serve(ctx, cancel, handler.ServeConn) })
}

func (c *Conn) serve(ctx context.Context, cancel context.CancelCauseFunc, handler func(context.Context, *Conn) error) {
	// If the hello itself was read late, the handshake still gets a moment.
	timeouts, age := c.Timeouts(), time.Since(c.owner.started)
	c.watchAgain(min(max(timeouts.Hello-age, resource.Grace(age-timeouts.Hello)), timeouts.Idle))
	stopWatching := context.AfterFunc(ctx, func() {
		resource.AfterFunc(handlerGrace, func() {
			if !c.moved.Load() { // Or else it would reset a socket that another process has.
				c.abort(false)
			}
			c.closeSockets()
		})
	})
	err := c.callHandler(ctx, handler)
	stopWatching()

	why := closeErrorOf(err, context.Cause(ctx))
	cancel(net.ErrClosed)
	c.turn.Lock()
	defer c.turn.Unlock()
	if c.moved.Load() {
		c.owner.release()
		c.closeSockets()
		return
	}
	if why.Reason == ReasonInternalError {
		c.abort(true)
	}
	c.HungUp()
	c.owner.finish(why)
	c.closeSockets()
}

func (c *Conn) callHandler(ctx context.Context, handler func(context.Context, *Conn) error) (err error) {
	defer Contain(c.Logger(), func(bug error) { err = bug })
	return handler(resource.Observe(ctx, queueObserver{c}), c)
}

// abort makes the close that follows reset the sockets if that cuts a stream
// short, or if always is set, and counts the bytes that are dropped.
func (c *Conn) abort(always bool) {
	queues := c.queues()
	dropped := queues.Unsent + queues.Unread
	c.CountDropped(dropped)
	if dropped > 0 || always {
		for _, socket := range c.sockets() {
			_ = socket.SetLinger(0) // It fails only on a socket that is closed already.
		}
	}
}

func (c *Conn) sockets() []pump.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.backend == nil {
		return []pump.Conn{c.socket}
	}
	return []pump.Conn{c.socket, c.backend}
}

// queues adds up those of both sockets.
func (c *Conn) queues() (sum pump.Queues) {
	for _, socket := range c.sockets() {
		q := socket.Queues()
		sum = pump.Queues{Unread: sum.Unread + q.Unread, Unacked: sum.Unacked + q.Unacked, Unsent: sum.Unsent + q.Unsent}
	}
	return sum
}

// closeErrorOf prefers the handler's reason to the server's: a timeout may fall
// while the handler is closing a peer that it has already refused.
func closeErrorOf(err, cause error) *CloseError {
	if why, ok := errors.AsType[*CloseError](errors.Join(err, cause)); ok {
		return why
	}
	if err != nil {
		return &CloseError{Reason: ReasonProtocolError, Detail: err.Error()}
	}
	return &CloseError{Reason: ReasonPeerClosed}
}

// watchSilence enforces the hello timeout until Admit, and then the idle timeout.
func (c *Conn) watchSilence() {
	owner, timeouts := c.owner, c.Timeouts()
	age := time.Since(owner.started)
	owner.mu.Lock()
	admitted, open := owner.admitted, owner.stage == stageOpen
	owner.mu.Unlock()

	left := timeouts.Idle - (age - time.Duration(c.lastWrite.Load()))
	helloLeft := timeouts.Hello - (age - c.timeQueued())
	switch {
	case !admitted && helloLeft <= 0:
		owner.interrupt(owner.helloTimeout())
	case !admitted:
		c.watchAgain(min(max(helloLeft, timeouts.Hello/16), timeouts.Idle)) // It stands still in the queue.
	case left > 0:
		c.watchAgain(min(left, time.Minute)) // A reload may shorten the timeout.
	case open && !c.readerIsBusy():
		owner.interrupt(&CloseError{Reason: ReasonIdle})
	default:
		c.watchAgain(timeouts.Idle)
	}
}

// readerIsBusy reports whether a side may have taken bytes from the kernel's
// queue since the last call.
func (c *Conn) readerIsBusy() bool {
	before := c.unacked
	c.unacked = c.queues().Unacked
	return c.unacked > 0 && c.unacked != before
}

func (c *Conn) watchAgain(wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.timer = resource.AfterFunc(wait, c.watchSilence)
	}
}

func (c *Conn) closeSockets() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	c.timer.Stop()
	c.Close()
	if c.backend != nil {
		c.backend.Close()
	}
}

// Memory returns the server's budget.
func (c *Conn) Memory() *resource.Budget { return c.owner.server.memory }

// CountDropped adds to the bytes that the log gives as dropped when the connection ends.
func (c *Conn) CountDropped(n int) { c.owner.noteDropped(uint64(max(n, 0))) }

// SetCertificateExpiry says when the peer's certificate expires, or did. Give it
// only for one that a trusted CA has signed.
func (c *Conn) SetCertificateExpiry(expiry time.Time) {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	c.owner.extra.certificateExpires = expiry
}
