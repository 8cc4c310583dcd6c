package tunnel

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// socket is a link's local connection, as the pump sees it. While the link is
// frozen its reads and writes wait, so the pump stops without knowing of it.
type socket struct {
	pump.Conn
	link *Link
	raw  syscall.Conn

	// The link's mu guards the rest.
	// busy counts the calls under way, and unwritten the bytes read that the link has yet to get.
	busy, unwritten int
	// A close waits for the end of a freeze, since the socket may be about to move.
	closing, resetOnClose bool
	// saved says that the last snapshot had the socket, which a link that has closed leaves behind.
	saved bool
}

// Bind returns the two connections to give to [pump.Portable.Join]: local as
// wrapped, which must be the same connection, and the link. Early is what has
// already been read from local.
func (l *Link) Bind(local syscall.Conn, wrapped pump.Conn, early []byte) (near, far pump.Conn) {
	l.update(func() {
		l.socket = &socket{Conn: wrapped, link: l, raw: local}
		l.state.Write(early)
	})
	return l.socket, conn{l}
}

// begin waits out a freeze, and counts a call.
func (s *socket) begin() error {
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.frozen {
		l.thawed.Wait()
	}
	if l.moved {
		return net.ErrClosed
	}
	s.busy++
	return nil
}

// end needs mu, and returns the error that the pump should see.
func (s *socket) end(err error) error {
	s.busy--
	if s.link.socketReset && (errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE)) {
		return syscall.ECONNRESET
	}
	s.link.socketReset = s.link.socketReset || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.ETIMEDOUT)
	return err
}

func (s *socket) Read(p []byte) (n int, err error) {
	for {
		if err := s.begin(); err != nil {
			return 0, err
		}
		n, err = s.Conn.Read(p)
		s.link.mu.Lock()
		s.unwritten, err = s.unwritten+n, s.end(err)
		s.link.mu.Unlock()
		if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) { // Only a freeze sets a deadline.
			return n, err
		}
	}
}

func (s *socket) Write(p []byte) (n int, err error) {
	if err := s.begin(); err != nil {
		return 0, err
	}
	n, err = s.Conn.Write(p)
	s.link.update(func() {
		s.link.consume(n)
		s.link.delivered += uint64(n)
		err = s.end(err)
	})
	return n, err
}

func (s *socket) Err() error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.link.frozen || s.link.moved {
		return nil
	}
	s.busy++
	return s.end(s.Conn.Err())
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.link.frozen {
		return nil
	}
	return s.Conn.SetWriteDeadline(t)
}

// CloseWrite must not reach a socket that has moved, which the other process may still write to.
func (s *socket) CloseWrite() error {
	if s.link.Status().Moved {
		return net.ErrClosed
	}
	return s.Conn.CloseWrite()
}

func (s *socket) SetLinger(seconds int) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.resetOnClose = seconds == 0
	return nil
}

func (s *socket) Close() error {
	s.link.mu.Lock()
	s.closing = true
	gone := s.link.moved && s.saved
	now, reset := !s.link.frozen, s.resetOnClose && !gone
	s.link.mu.Unlock()
	if !now {
		return nil
	}
	if reset {
		_ = s.Conn.SetLinger(0) // It fails only on a socket that is gone.
	}
	return s.Conn.Close()
}
