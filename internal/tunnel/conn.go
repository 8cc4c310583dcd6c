package tunnel

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

// The errors of a link, which the pump takes for those of TCP.
var (
	errReset  = fmt.Errorf("reset through the tunnel: %w", syscall.ECONNRESET)
	errClosed = fmt.Errorf("closed through the tunnel: %w", syscall.EPIPE)
)

// conn is a link as the pump sees it. Only writes have a deadline, as the pump sets no other.
type conn struct{ *Link }

// Read leaves the bytes in the link until the socket has taken them, so that a
// snapshot holds those which the pump has in hand.
func (c conn) Read(p []byte) (int, error) {
	for {
		if n, err := c.tryRead(p); n > 0 || err != nil {
			return n, err
		}
		<-c.readable
	}
}

func (c conn) tryRead(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peeked > 0 { // The pump has dropped these, since the socket has failed.
		c.consume(c.peeked)
		c.wake()
	}
	s := c.state
	c.peeked = s.Peek(p)
	switch {
	case s.Closed != 0:
		return 0, net.ErrClosed
	case c.peeked > 0:
		return c.peeked, nil
	case s.PeerEnd == resume.Clean:
		return 0, io.EOF
	case s.PeerEnd == resume.Reset:
		return 0, errReset
	default:
		return 0, lost(s.Failure())
	}
}

func lost(failure error) error {
	if failure == nil {
		return nil
	}
	return fmt.Errorf("the link was lost: %w", failure)
}

func (c conn) Write(p []byte) (written int, err error) {
	begun := time.Now()
	var expired <-chan time.Time
	for {
		n, deadline, err := c.tryWrite(p[written:])
		written += n
		if err != nil {
			return written, err
		}
		if written == len(p) {
			time.Sleep(c.batcher.After(written, begun, time.Now())) // These bytes are on their way; the next ones gather.
			return written, nil
		}
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case <-c.writable:
		case <-expired:
			return written, os.ErrDeadlineExceeded
		}
	}
}

func (c conn) tryWrite(p []byte) (n int, deadline time.Time, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.writeErr(); err != nil {
		return 0, deadline, err
	}
	n = len(p)
	if !c.frozen { // A frozen link takes all that the pump holds.
		n = min(n, c.room(n))
	}
	if n > 0 {
		c.state.Write(p[:n])
		c.socket.unwritten -= n
		c.wake()
	}
	return n, c.writeDeadline, nil
}

// writeErr needs mu.
func (l *Link) writeErr() error {
	switch s := l.state; {
	case s.Closed != 0:
		return net.ErrClosed
	case s.PeerClosed == resume.Reset:
		return errReset
	case s.PeerClosed == resume.Clean:
		return errClosed
	default:
		return lost(s.Failure())
	}
}

func (c conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.writeErr(); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}

func (c conn) CloseWrite() error {
	c.update(c.state.CloseWrite)
	return nil
}

func (c conn) SetLinger(seconds int) error {
	c.update(func() { c.resetOnClose = seconds == 0 })
	return nil
}

// Close returns at once. What was written is still delivered, even before a reset.
func (l *Link) Close() error {
	l.update(func() {
		l.peeked = 0
		if l.resetOnClose {
			l.state.Close(resume.Reset)
		}
		l.state.Close(resume.Clean)
	})
	return nil
}

func (c conn) Queues() pump.Queues {
	c.mu.Lock()
	defer c.mu.Unlock()
	return pump.Queues{Unread: c.state.Unread() - c.peeked}
}

func (c conn) SetWriteDeadline(t time.Time) error {
	c.update(func() { c.writeDeadline = t })
	return nil
}

func (c conn) SetDeadline(t time.Time) error { return c.SetWriteDeadline(t) }
func (conn) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }
func (conn) WaitRead() error                 { return errors.ErrUnsupported }
func (c conn) LocalAddr() net.Addr           { return c.socket.LocalAddr() }
func (c conn) RemoteAddr() net.Addr          { return c.socket.RemoteAddr() }
