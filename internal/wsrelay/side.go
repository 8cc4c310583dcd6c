package wsrelay

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// linger bounds each step of taking leave of a side.
const linger = time.Second

// longAgo is a deadline that interrupts at once.
var longAgo = time.Unix(1, 0)

var errFinished = errors.New("the relay has already taken leave of this side")

// role holds the reasons that tell a peer's doings from a hop's.
type role struct{ closed, reset proxy.Reason }

var (
	peerRole = role{proxy.ReasonPeerClosed, proxy.ReasonPeerReset}
	hopRole  = role{proxy.ReasonBackendClosed, proxy.ReasonBackendReset}
)

// lost interprets an error from a side's socket or from its TLS.
func (r role) lost(err error) *proxy.CloseError {
	if cause, ok := errors.AsType[*proxy.CloseError](err); ok {
		return cause // A tunnel says why it closed its stream.
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return &proxy.CloseError{Reason: r.closed}
	}
	return &proxy.CloseError{Reason: r.reset, Detail: err.Error()}
}

// side is the relay's connection to a peer or to a hop. One goroutine at a time
// reads from it; any may write.
type side struct {
	role    role
	wire    *wire
	tls     *tls.Conn // nil without TLS
	framing framing

	plain buffer // what next last decrypted
	early []byte // read ahead of its time, and due before anything else

	// deliverBy, if set, is how long a slow reader has to take its last messages.
	deliverBy time.Time

	mu sync.Mutex
	// finished is set by leave, or by a failed write.
	finished bool
	// failure is the error of that write.
	failure atomic.Pointer[error]
}

func newSide(conn net.Conn, role role) *side {
	return &side{role: role, wire: newWire(conn)}
}

// secure runs the handshake of conn, which must be made on the side's wire.
func (s *side) secure(conn *tls.Conn) error {
	if err := conn.Handshake(); err != nil {
		return err
	}
	s.tls, s.wire.manual = conn, true
	return nil
}

// ready reports whether next has input to work on without waiting.
func (s *side) ready() bool { return len(s.early) > 0 || len(s.wire.unread) > 0 }

// next returns the next piece of the stream, which is valid until the call
// after. It waits only if the side is not ready, and may return nothing.
func (s *side) next() ([]byte, error) {
	if piece := s.early; len(piece) > 0 {
		s.early = nil
		return piece, nil
	}
	if len(s.wire.unread) == 0 {
		s.plain.release()
		if err := s.wire.fill(); err != nil {
			return nil, err
		}
	}
	if s.tls == nil {
		return s.wire.take(), nil
	}
	room := s.plain.borrow()[:maxRecordPayload]
	n, err := s.tls.Read(room)
	if n > 0 || errors.Is(err, errDrained) {
		return room[:n], nil
	}
	return nil, err
}

// readAhead keeps up to a batch of the stream for next to return later.
func (s *side) readAhead() (err error) {
	var ahead, piece []byte
	for err == nil && len(ahead) < batchSize {
		piece, err = s.next()
		ahead = append(ahead, piece...)
	}
	s.early = ahead
	return err
}

// watch runs read while the caller waits for something else, and calls gone if
// the stream ends. The caller must call stop, which clears the read deadline,
// before it reads again.
func (s *side) watch(read func() error, gone func(error)) (stop func()) {
	var watching sync.WaitGroup
	watching.Go(func() {
		if err := read(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			gone(err)
		}
	})
	return func() {
		s.readUntil(longAgo)
		watching.Wait()
		s.readUntil(time.Time{})
	}
}

// A deadline fails only on a closed socket, which the next use of it reports.
func (s *side) readUntil(t time.Time)  { _ = s.wire.SetReadDeadline(t) }
func (s *side) writeUntil(t time.Time) { _ = s.wire.SetWriteDeadline(t) }

// send writes p with one system call, and blocks while the other end is slow.
func (s *side) send(p []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished {
		return errFinished
	}
	err := s.write(p)
	if s.finished = err != nil; s.finished {
		s.failure.Store(new(err))
	}
	return err
}

func (s *side) write(p []byte) (err error) {
	switch {
	case s.tls == nil:
		_, err = s.wire.Write(p)
	case len(p) <= maxRecordPayload:
		_, err = s.tls.Write(p)
	default:
		s.wire.cork()
		_, err = s.tls.Write(p)
		err = errors.Join(err, s.wire.uncork())
	}
	return err
}

// leave sends some last bytes and ends the stream, as far as the other end still listens.
func (s *side) leave(last []byte) {
	s.writeUntil(s.lastCall())
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.finished {
		s.finished = true
		// crypto/tls gives its closing alert a deadline of its own, so it must not touch the socket.
		s.wire.cork()
		if s.tls != nil {
			_, _ = s.tls.Write(last)
			_ = s.tls.CloseWrite()
		} else {
			_, _ = s.wire.Write(last)
		}
		s.writeUntil(s.lastCall())
		_ = s.wire.uncork()
	}
	if socket, ok := s.wire.Conn.(interface{ CloseWrite() error }); ok {
		_ = socket.CloseWrite()
	}
}

func (s *side) lastCall() time.Time {
	return time.Now().Add(max(linger, time.Until(s.deliverBy)))
}

// stillTaking reports whether bytes are on their way that are worth waiting for.
func (s *side) stillTaking() bool {
	socket, ok := s.wire.Conn.(interface{ Undelivered() int })
	return ok && s.failure.Load() == nil && time.Now().Before(s.deliverBy) && socket.Undelivered() > 0
}

// drain discards input until the other end closes. Closing a socket with unread
// input would reset it, and could destroy the last bytes sent.
func (s *side) drain() {
	for waiting := true; waiting; {
		s.readUntil(time.Now().Add(linger))
		var err error
		for err == nil {
			err = s.wire.fill()
		}
		waiting = errors.Is(err, os.ErrDeadlineExceeded) && s.stillTaking()
	}
	s.wire.input.release()
	s.wire.take()
	s.plain.release()
}
