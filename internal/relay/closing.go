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

const (
	// answerTime is how long a side that has been sent everything has to answer a close.
	answerTime = 2 * time.Second
	// abruptTime is how long readers have to take the last bytes of a session
	// that is ended abruptly. The server closes the sockets after a second.
	abruptTime = 500 * time.Millisecond
	// minStallTime outlasts the steps in which a slow reader's window opens.
	minStallTime = 5 * time.Second
	// The kernel tells nobody when its queue drains, so closing polls.
	firstPoll, slowestPoll = 2 * time.Millisecond, 100 * time.Millisecond
)

// closeWhenDelivered closes each socket of an ending session once it has had its
// last bytes. Short of an abrupt ending it gives up only when neither reader has
// taken anything for the half_close timeout.
//
// It counts time in polls, so that a stop of the process counts as one at most.
func (s *session) closeWhenDelivered(halfClose time.Duration) {
	var (
		sides = [...]*side{s.peer, s.hop.side}
		last  [len(sides)]progress
		// Since a reader last took bytes, since anything happened at all, and since an abrupt ending.
		stalled, quiet, abrupt time.Duration
	)
	for poll := firstPoll; ; poll = min(2*poll, slowestPoll) {
		patient, open := !s.abrupt.Load(), 0
		starved := s.toHop.awaitsMemory.Load() || s.toPeer.awaitsMemory.Load()
		for i, side := range sides {
			now := side.progress()
			if patient && (starved || now.written != last[i].written || now.Unacked != last[i].Unacked) {
				stalled, quiet = 0, 0
			} else if patient && (now.pending || now.arrived != last[i].arrived) {
				quiet = 0
			}
			last[i] = now
		}
		gaveUp := stalled >= max(halfClose, minStallTime)
		for _, side := range sides {
			if err := side.failed(); err != nil && gaveUp {
				s.end(endingOf(side, err)) // A failed write only starts the closing.
			}
		}
		for i, side := range sides {
			switch pending := last[i].pending; {
			case side.closed.Load():
			case gaveUp, pending && abrupt >= abruptTime:
				side.close()
			case !pending && last[i].closeSent && (quiet >= answerTime || !side.mayAnswer()):
				side.close()
			default:
				open++
			}
		}
		if open == 0 {
			return
		}
		select {
		case <-s.closingWake:
			poll = firstPoll
		case <-time.After(poll):
			stalled, quiet = stalled+poll, quiet+poll
			if !patient {
				abrupt += poll
			}
		}
	}
}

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
