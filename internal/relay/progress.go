package relay

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
)

// progress is a sample of how far a side's two streams have got.
type progress struct {
	pump.Queues
	// written and arrived count the socket's bytes, those in the kernel's queues included.
	written, arrived int64
	// pending is true if bytes are on their way to the side, and closeSent if no more will follow.
	pending, closeSent bool
}

func (p progress) acked() int64 { return p.written - int64(p.Unacked) }

func (s *side) progress() progress {
	p := progress{closeSent: s.closeSent.Load(), written: s.wire.written.Load(), arrived: s.wire.read.Load()}
	writing := s.wire.writing.Load()
	p.Queues = s.socket.Queues()
	p.arrived += int64(p.Unread)
	p.pending = (writing || p.Unacked > 0) && s.failed() == nil
	return p
}

// failed returns the error that keeps anything more from reaching the side.
func (s *side) failed() error { return s.wire.noteFailure(s.socket.Err) }

// wasReset reports whether the end that a read has met is a reset after all. The
// system reports a reset only once, perhaps to a write that has yet to return.
func (s *side) wasReset() bool {
	for tries := 0; s.wire.writing.Load() && tries < 20; tries++ {
		time.Sleep(time.Millisecond)
	}
	return errors.Is(s.failed(), syscall.ECONNRESET)
}

// failedMidStream reports whether the stream from the side, which ended with err, was not whole.
func (s *side) failedMidStream(err error) bool {
	interrupted := errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, net.ErrClosed)
	return !interrupted && endingOf(s, err).manner == failed
}

// mayAnswer reports whether a side that has been sent a close may yet close in turn.
// One whose stream was cut learns of the end only from a close frame, or the reset.
func (s *side) mayAnswer() bool {
	return !s.drained.Load() && (!s.cut.Load() || s.closeBytes.Load() > 0 || s.failed() != nil)
}

// close closes the socket, with a reset unless all has been delivered.
func (s *side) close() {
	p := s.progress()
	s.dropped.Add(max(int64(p.Unacked)-s.closeBytes.Load(), 0))
	if !s.drained.Load() {
		s.dropped.Add(int64(p.Unread)) // They were for the other side, but only the sum is logged.
	}
	if p.pending || !p.closeSent {
		s.cut.Store(true)
	}
	if !s.cut.Load() {
		_ = s.socket.SetLinger(-1)
	}
	s.closed.Store(true)
	_ = s.socket.Close()
}
