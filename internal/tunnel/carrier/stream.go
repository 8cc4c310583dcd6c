package carrier

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/quic-go/quic-go"

	"github.com/meshgate/meshgate/internal/tunnel"
)

// Stream is a plain stream: one peer's connection, tied to its tunnel. It behaves as a TCP
// connection does, half-closes and resets included.
type Stream struct {
	tunnel *Tunnel
	quic   *quic.Stream
	// wake tells a Write that waits for credit to look again.
	wake chan struct{}

	// writing is held for a whole Write.
	writing sync.Mutex
	written uint64
	batcher tunnel.Batcher

	mu            sync.Mutex
	window        window
	credit        uint64
	writeDeadline time.Time
	resetOnClose  bool
	// lastMoved is when bytes were last read or written.
	lastMoved time.Time
	// closed is what calls return once this end has closed the stream.
	closed error
}

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.quic.Read(p)
	if n > 0 {
		s.consume(n)
	}
	return n, s.explain(err)
}

func (s *Stream) consume(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastMoved = time.Now(); s.closed == nil && s.window.consume(n) {
		s.tunnel.send(message{kindCredit, uint64(s.quic.StreamID()), s.window.grant(time.Now(), s.tunnel.RoundTrip())})
	}
}

func (s *Stream) Write(p []byte) (int, error) {
	s.writing.Lock()
	begun := time.Now()
	n, err := s.send(p)
	pause := s.batcher.After(n, begun, time.Now())
	s.writing.Unlock()
	time.Sleep(pause) // These bytes are on their way; the next ones gather.
	return n, err
}

func (s *Stream) send(p []byte) (int, error) {
	sent := 0
	for sent < len(p) {
		allowed, err := s.awaitCredit()
		if err != nil {
			return sent, s.explain(err)
		}
		n, err := s.quic.Write(p[sent:][:min(uint64(len(p)-sent), allowed)])
		sent += n
		s.written += uint64(n)
		if err != nil {
			return sent, s.explain(err)
		}
	}
	return sent, nil
}

// awaitCredit returns how many bytes may be written, once there are any.
func (s *Stream) awaitCredit() (uint64, error) {
	for {
		s.mu.Lock()
		allowed, deadline, closed := s.credit-s.written, s.writeDeadline, s.closed
		s.lastMoved = time.Now()
		s.mu.Unlock()
		if closed != nil || allowed > 0 {
			return allowed, closed
		}
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case <-s.wake:
		case <-expired:
			return 0, os.ErrDeadlineExceeded
		case <-s.quic.Context().Done():
			return 0, context.Cause(s.quic.Context())
		}
	}
}

func (s *Stream) addCredit(limit uint64) {
	s.mu.Lock()
	s.credit = max(s.credit, limit)
	s.mu.Unlock()
	tunnel.Signal(s.wake)
}

// explain turns quic-go's errors into those of a TCP connection.
func (s *Stream) explain(err error) error {
	if err == nil {
		return nil
	}
	s.mu.Lock()
	closed := s.closed
	s.mu.Unlock()
	cancelled, isCancelled := errors.AsType[*quic.StreamError](err)
	switch {
	case closed != nil:
		return closed
	case errors.Is(err, io.EOF), errors.Is(err, os.ErrDeadlineExceeded):
		return err
	case isCancelled && cancelled.ErrorCode == streamReset:
		return tunnel.ErrReset
	case isCancelled, errors.Is(err, quic.ErrStreamClosed):
		return tunnel.ErrClosed
	default:
		// Not wrapped: an idle timeout would pass for an expired deadline.
		return errors.New("the tunnel was lost: " + Describe(err))
	}
}

// Err reports a reset or the loss of the tunnel, without reading.
func (s *Stream) Err() error {
	err := s.tunnel.Err()
	if err == nil {
		err = s.quic.TryWriteAll(nil) // Unlike the stream's context, it sees a reset after CloseWrite.
	}
	// On ErrWouldBlock, the Write that is under way will hear of any failure.
	if errors.Is(err, quic.ErrWouldBlock) || errors.Is(s.explain(err), tunnel.ErrClosed) {
		return nil
	}
	return s.explain(err)
}

// CloseWrite ends this direction after the bytes already written.
func (s *Stream) CloseWrite() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.quic.Close() != nil {
		return s.Err() // The other end had stopped reading.
	}
	return nil
}

// SetLinger with zero makes Close reset the stream.
func (s *Stream) SetLinger(seconds int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resetOnClose = seconds == 0
	return nil
}

// Close returns at once. What was written is still delivered, even before a reset.
func (s *Stream) Close() error {
	s.closeWith(net.ErrClosed)
	return nil
}

// cut closes the stream before its owner has. If bytes were moving, more were
// probably to come, so the reader gets a reset and not a clean end.
func (s *Stream) cut(cause error) {
	s.mu.Lock()
	s.resetOnClose = s.resetOnClose || time.Since(s.lastMoved) < time.Second
	s.mu.Unlock()
	s.closeWith(cause)
}

func (s *Stream) closeWith(cause error) {
	s.mu.Lock()
	if s.closed != nil {
		s.mu.Unlock()
		return
	}
	s.closed = cause
	s.window.release()
	reset := s.resetOnClose
	_ = s.quic.SetWriteDeadline(time.Unix(1, 0)) // quic-go forbids closing during a Write.
	s.mu.Unlock()
	tunnel.Signal(s.wake)

	s.writing.Lock()
	if reset {
		s.quic.SetReliableBoundary()
		s.quic.CancelWrite(streamReset)
		s.quic.CancelRead(streamReset)
	} else {
		_ = s.quic.Close() // Fails only if the other end has stopped reading.
		s.quic.CancelRead(streamClosed)
	}
	s.writing.Unlock()
	s.tunnel.forgetPlain(uint64(s.quic.StreamID()))
}

// SetDeadline implements [net.Conn].
func (s *Stream) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

// SetReadDeadline implements [net.Conn].
func (s *Stream) SetReadDeadline(t time.Time) error {
	return s.quic.SetReadDeadline(t)
}

// SetWriteDeadline implements [net.Conn].
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return s.closed
	}
	s.writeDeadline = t
	tunnel.Signal(s.wake)
	return s.quic.SetWriteDeadline(t)
}

// LocalAddr implements [net.Conn].
func (s *Stream) LocalAddr() net.Addr { return s.tunnel.conn.LocalAddr() }

// RemoteAddr follows the site: it is the last address that answered a challenge.
func (s *Stream) RemoteAddr() net.Addr { return s.tunnel.conn.RemoteAddr() }
