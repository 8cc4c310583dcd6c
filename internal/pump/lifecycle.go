package pump

import (
	"errors"
	"syscall"
	"time"
)

// This file has the one rule for endings, which both engines follow.
//
//   - A FIN or a reset is passed on after the bytes that came before it, and at
//     once if there are none.
//   - A reader that takes bytes, from us or from the kernel's queue, is active,
//     so no timer closes its socket.
//   - A reader whose stream is cut short gets a reset, and the owner hears how
//     many bytes were dropped.

// Ending is the first sign of a pair's end, which is what an operator wants to
// know. The values are part of the hand-off format.
type Ending uint8

// The ways in which a pair ends by itself.
const (
	notEnding Ending = iota
	PeerClosed
	BackendClosed
	PeerReset
	BackendReset
	Idle
)

const (
	// resetPatience is the longest that a reset waits for a reader which takes
	// none of the bytes before it. A slow reader's window opens in steps of 64 KiB
	// or more, so it looks stopped for seconds at a time.
	resetPatience = 15 * time.Second
	// No event says that a send queue has emptied, so a pair that waits for that
	// looks, less and less often while nothing changes.
	shortestPoll, longestPoll = 2 * time.Millisecond, 500 * time.Millisecond
	// midStream is how recently bytes must have moved for a cut to be a reset
	// even though none is waiting: the sender probably has more.
	midStream = time.Second
)

var errHalfClosed = errors.New("the other side stayed open and silent for the half_close timeout")

type phase uint8

const (
	opening phase = iota
	paused
	forwarding
	refusing // has sent the peer a refusal, and has no owner
	closed
)

// instant is a reading of the monotonic clock. Zero means never.
type instant = time.Duration

var epoch = time.Now().Add(-time.Second)

func clock() instant { return time.Since(epoch) }

// lifecycle is the state of a pair that both engines judge alike.
type lifecycle struct {
	owner      Owner
	lastActive instant
	deadline   instant // the owner's
	detail     error
	uncounted  int // what remains of the prefix
	// discarded counts the bytes that came for a side after it had broken.
	discarded uint64
	// unacked is what the send queues held when they were last looked at.
	unacked int32
	phase   phase
	ending  Ending
	// waiting says that bytes were then on their way to a reader.
	waiting bool
	// drained says that a side has no more bytes to give, and finished that its
	// FIN has been passed on as well.
	drained, finished [2]bool
	// broken says that a side's socket has failed, and orderly that it had sent
	// its FIN first, so that its stream is whole.
	broken, orderly [2]bool
}

// backlogs holds what is waiting at each side. Unread and held bytes came from
// that side, and the rest are on their way to it.
type backlogs [2]struct {
	Queues
	held int
}

func (l *lifecycle) noteEnding(ending Ending, detail error) {
	if l.ending == notEnding {
		l.ending, l.detail = ending, detail
		l.owner.HungUp()
	}
}

// noteDelivered credits a side with n bytes, less what remains of the uncounted prefix.
func (l *lifecycle) noteDelivered(from Side, n int, now instant) {
	l.lastActive = now
	if from == Backend {
		l.deadline = 0
	} else if l.uncounted > 0 {
		skipped := min(n, l.uncounted)
		l.uncounted -= skipped
		n -= skipped
	}
	own, shared := l.owner.Tallies()
	own[from].Add(uint64(n))
	shared[from].Add(uint64(n))
}

// noteEOF reports whether the end of a side's bytes is a FIN to pass on. A
// socket whose error has been collected also reads as finished.
func (l *lifecycle) noteEOF(side Side, now instant) bool {
	l.drained[side] = true
	if l.broken[side] && !l.orderly[side] {
		return false
	}
	l.finished[side], l.lastActive = true, now
	if side == Backend {
		l.deadline = 0 // A FIN is an answer too.
	}
	l.noteEnding(PeerClosed+Ending(side), nil)
	return true
}

func (l *lifecycle) noteBroken(side Side, err error, now instant) {
	if l.broken[side] {
		return
	}
	// The owner's deadline no longer matters, and an overdue one would keep the timer firing.
	l.broken[side], l.lastActive, l.deadline = true, now, 0
	// EPIPE means that the side closed in good order, and only then reset what we sent it.
	l.orderly[side] = errors.Is(err, syscall.EPIPE)
	if l.orderly[side] {
		l.noteEnding(PeerClosed+Ending(side), nil)
	}
	l.noteEnding(PeerReset+Ending(side), err)
}

func (l *lifecycle) anyBroken() bool   { return l.broken[Peer] || l.broken[Backend] }
func (l *lifecycle) anyFinished() bool { return l.finished[Peer] || l.finished[Backend] }

// closing reports that the pair stays only to deliver what it already has.
func (l *lifecycle) closing() bool {
	return l.anyBroken() || l.finished[Peer] && l.finished[Backend]
}

// truncated reports that a side broke in mid-stream.
func (l *lifecycle) truncated(side Side) bool {
	return l.broken[side] && !l.orderly[side] && !l.finished[side]
}

// isOver judges a forwarding pair by what is waiting at its sides.
func (l *lifecycle) isOver(b *backlogs, timeouts Timeouts, now instant) bool {
	l.observe(b, now)
	switch {
	case l.delivered(b):
		return true
	case now < l.lastActive+l.patience(timeouts):
		return false
	case l.anyFinished() && !l.anyBroken() && !l.waiting:
		l.detail = errHalfClosed
	}
	l.noteEnding(Idle, nil)
	return true
}

// observe counts a change in the send queues as activity, since a reader can
// take megabytes from them without our writing anything.
func (l *lifecycle) observe(b *backlogs, now instant) {
	unacked, held := 0, 0
	for side := range sides {
		if !l.broken[side] {
			unacked, held = unacked+b[side].Unacked, held+b[side.other()].held
		}
	}
	l.waiting = unacked+held > 0
	if int32(unacked) != l.unacked {
		l.unacked, l.lastActive = int32(unacked), now
	}
}

// delivered reports that a closing pair can do no more for either side.
func (l *lifecycle) delivered(b *backlogs) bool {
	if !l.anyBroken() {
		// With no more input to come, the kernel delivers what is in flight by itself.
		return l.closing() && b[Peer].Unsent == 0 && b[Backend].Unsent == 0
	}
	for side := range sides {
		// A closed socket answers input with a reset, which would destroy what is not acknowledged.
		if !l.broken[side] && (!l.drained[side.other()] || b[side].Unacked > 0) {
			return false
		}
	}
	return true
}

// patience is how long a forwarding pair may go without activity.
func (l *lifecycle) patience(timeouts Timeouts) time.Duration {
	switch {
	case l.truncated(Peer) || l.truncated(Backend):
		return min(resetPatience, timeouts.HalfClose, timeouts.Idle)
	case l.anyFinished() && !l.waiting:
		return min(timeouts.HalfClose, timeouts.Idle)
	default:
		return timeouts.Idle
	}
}

// nextCheck is when the pair next needs attention, or zero.
func (l *lifecycle) nextCheck(timeouts Timeouts, now instant) instant {
	switch {
	case l.phase != forwarding:
		return l.deadline
	case l.closing() || l.anyFinished() && l.waiting:
		return now + min(max((now-l.lastActive)/2, shortestPoll), longestPoll)
	default:
		return earliest(l.deadline, l.lastActive+l.patience(timeouts))
	}
}

// losses says what closing the pair now would drop, and which sockets must be
// reset so that no reader takes part of a stream for all of it.
func (l *lifecycle) losses(b *backlogs, now instant) (dropped uint64, reset [2]bool) {
	dropped = l.discarded
	for from := range sides {
		to := from.other()
		queued := b[to].Unsent
		if l.broken[to] {
			queued = b[to].Unacked
		}
		if l.finished[from] && queued > 0 {
			queued-- // The FIN counts as a byte.
		}
		lost := b[from].Unread + b[from].held + queued
		dropped += uint64(lost)
		interrupted := !l.finished[from] && (l.broken[from] || l.ending == notEnding && now-l.lastActive < midStream)
		reset[to] = lost > 0 || interrupted || l.broken[to]
	}
	return dropped, reset
}

func earliest(a, b instant) instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
