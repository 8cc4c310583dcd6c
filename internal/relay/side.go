package relay

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// longAgo is a deadline that interrupts at once.
var longAgo = time.Unix(1, 0)

var (
	errFinished = errors.New("the relay has already ended its stream to this side")
	// errCloseNotify is the end of a stream that TLS vouches for, whatever the socket does next.
	errCloseNotify = fmt.Errorf("close_notify: %w", io.EOF)
)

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
	if isEOF(err) {
		return &proxy.CloseError{Reason: r.closed}
	}
	return &proxy.CloseError{Reason: r.reset, Detail: err.Error(), Err: err}
}

func isEOF(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// side is the relay's connection to a peer or to a hop. One goroutine at a time
// reads from it; any may write.
type side struct {
	role    role
	socket  pump.Conn
	wire    *wire
	tls     *tls.Conn // nil without TLS
	framing framing

	// The reading goroutine owns these.
	plain buffer // what next last decrypted
	early []byte // read ahead of its time, and due before anything else
	// discarding, under the session's endMu, keeps an ending from interrupting the last reads.
	discarding bool
	// unreadAtEnd is set if the kernel held input when an ending did. What comes later may be a mere answer.
	unreadAtEnd atomic.Bool

	// mu is held for each write, and guards the next three.
	mu sync.Mutex
	// finished is set by finish, or by a failed write.
	finished bool
	// midFrame is true if the last write ended inside a frame, so that a control frame is deferred.
	midFrame bool
	deferred []byte

	// cut makes the stream to this side end in a reset, and dropped counts the bytes that it lacks.
	cut     atomic.Bool
	dropped atomic.Int64
	// closeBytes counts the bytes that finish wrote, and closeSent is set once it has.
	closeBytes atomic.Int64
	closeSent  atomic.Bool
	// drained is set once the stream from this side has been read to its end.
	drained, closed atomic.Bool
}

func newSide(socket pump.Conn, role role) *side {
	return &side{role: role, socket: socket, wire: &wire{Conn: socket, waiter: socket}}
}

// secure runs the handshake of conn, which must be made on the side's wire, when h lets it.
func (s *side) secure(h *resource.Handshake, conn *tls.Conn) error {
	// A handshake that waits in the queue must not hold a buffer of a batch's size.
	s.wire.standbyOnly = true
	defer func() { s.wire.Conn, s.wire.standbyOnly, s.wire.standby = s.socket, false, nil }()
	err := h.Run(s.socket, func(queued net.Conn) error {
		s.wire.Conn = queued
		return conn.Handshake()
	})
	if err == nil {
		s.tls, s.wire.noFill = conn, true
	}
	return err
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
	if errors.Is(err, io.EOF) {
		err = errCloseNotify
	}
	return nil, err
}

// releaseBuffers lets go of the memory of all that next has returned.
func (s *side) releaseBuffers() {
	s.framing.assembled().release()
	s.plain.release()
	if len(s.wire.unread) == 0 {
		s.wire.unread = nil
		s.wire.input.release()
	}
}

// readAhead keeps up to a batch of the stream for next to return later, while the caller
// waits for something else, and calls gone if the stream ends. The caller must call
// stop, which clears the read deadline, before it reads again.
func (s *side) readAhead(log *slog.Logger, gone func(error)) (stop func()) {
	var watching sync.WaitGroup
	var bug error
	watching.Go(func() {
		defer proxy.Contain(log, func(found error) {
			bug = found
			gone(bug)
		})
		var ahead, piece []byte
		var err error
		for err == nil && len(ahead) < batchSize {
			piece, err = s.next()
			ahead = append(ahead, piece...)
		}
		s.early = ahead
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			gone(err)
		}
	})
	return func() {
		s.readUntil(longAgo)
		watching.Wait()
		if bug != nil {
			panic(bug) // It is the caller's now.
		}
		s.readUntil(time.Time{})
	}
}

// A deadline fails only on a closed socket, which the next use of it reports.
func (s *side) readUntil(t time.Time) { _ = s.socket.SetReadDeadline(t) }

// send writes p with one system call, and blocks while the other end is slow.
func (s *side) send(p []byte) error { return s.sendBatch(&buffer{bytes: p}, false) }

// sendBatch is send for a buffer, which it may release. It counts what it cannot write as dropped.
func (s *side) sendBatch(batch *buffer, midFrame bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size, before := int64(len(batch.bytes)), s.wire.written.Load()
	err := s.write(batch)
	if err != nil {
		s.dropped.Add(max(size-(s.wire.written.Load()-before), 0))
		return err
	}
	s.midFrame = midFrame
	if !midFrame && s.deferred != nil {
		err, s.deferred = s.write(&buffer{bytes: s.deferred}), nil
	}
	return err
}

// sendControl sends a ping or a pong. If that fails, so does the next read.
func (s *side) sendControl(m message) {
	frame := s.framing.encode(nil, m)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.midFrame {
		s.deferred = frame // RFC 6455 lets only the latest ping be answered.
	} else {
		_ = s.write(&buffer{bytes: frame})
	}
}

// write needs mu.
func (s *side) write(batch *buffer) (err error) {
	switch {
	case s.finished:
		return errFinished
	case s.tls == nil:
		_, err = s.wire.Write(batch.bytes)
	case len(batch.bytes) <= maxRecordPayload:
		_, err = s.tls.Write(batch.bytes)
	default:
		s.wire.cork()
		_, err = s.tls.Write(batch.bytes)
		batch.release() // A stalled reader costs one buffer, not two.
		err = errors.Join(err, s.wire.uncork())
	}
	s.finished = err != nil
	return err
}

// finish sends some last bytes, and ends the stream unless it is cut.
func (s *side) finish(last []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.closeSent.Store(true)
	if s.finished {
		return
	}
	s.finished = true
	whole := !s.cut.Load()
	s.wire.cork()
	if s.tls == nil {
		_, _ = s.wire.Write(last)
	} else {
		_, _ = s.tls.Write(last)
		if whole {
			_ = s.tls.CloseWrite()
		}
	}
	before := s.wire.written.Load()
	err := s.wire.uncork()
	s.closeBytes.Store(s.wire.written.Load() - before)
	if err == nil && whole {
		_ = s.socket.CloseWrite()
	}
}

// discard reads until the stream ends, and returns how many bytes that was.
func (s *side) discard() (n int) {
	defer s.drained.Store(true)
	for n = len(s.early) + len(s.wire.take()); s.wire.fill() == nil; {
		n += len(s.wire.take())
	}
	s.wire.input.release()
	s.plain.release()
	return n
}
