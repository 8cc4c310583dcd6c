package relay

import (
	"time"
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
