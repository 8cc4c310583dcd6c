package pump

import (
	"errors"
	"syscall"
	"time"
)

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
	// resetGrace is how long a reset waits for a receiver that has stopped
	// taking the bytes which came before it.
	resetGrace = 500 * time.Millisecond
	// farewellGrace is how long a refused peer may go on sending. Closing over
	// unread bytes resets the socket, which can destroy the farewell.
	farewellGrace = time.Second
	// maxFarewells bounds the descriptors that refused peers hold in this way.
	maxFarewells = 16
	// acceptRest is the pause after a failed accept.
	acceptRest = 50 * time.Millisecond
	// copyBufferSize is about where splicing starts to beat copying.
	copyBufferSize = 64 << 10
)

var errHalfClosed = errors.New("the other side stayed open and silent for the half_close timeout")

type phase uint8

const (
	opening phase = iota
	paused
	forwarding
	leaving // sent its farewell; has no owner
	closed
)

// instant is a reading of the monotonic clock. Zero means never.
type instant = time.Duration

var epoch = time.Now().Add(-time.Second)

func clock() instant { return time.Since(epoch) }

// course is the part of a pair's life that both engines judge alike.
type course struct {
	lastActive instant
	deadline   instant // the owner's
	detail     error
	phase      phase
	ending     Ending
	finished   [2]bool
	broken     [2]bool
}

func (c *course) noteEnding(ending Ending, detail error) {
	if c.ending == notEnding {
		c.ending, c.detail = ending, detail
	}
}

func (c *course) noteFinished(side Side, now instant) {
	c.finished[side], c.lastActive = true, now
	if side == Backend {
		c.deadline = 0 // A FIN is an answer too.
	}
	c.noteEnding(PeerClosed+Ending(side), nil)
}

func (c *course) noteBroken(side Side, err error, now instant) {
	if c.broken[side] {
		return
	}
	// From here only resetGrace counts. An overdue deadline would keep the timer firing.
	c.broken[side], c.lastActive, c.deadline = true, now, 0
	// EPIPE means that the side closed in good order, and only then reset what we sent it.
	if errors.Is(err, syscall.EPIPE) {
		c.noteEnding(PeerClosed+Ending(side), nil)
	}
	c.noteEnding(PeerReset+Ending(side), err)
}

func (c *course) resetting() bool { return c.broken[Peer] || c.broken[Backend] }

// passesFIN reports whether the end of a side's bytes is an orderly one. A
// socket whose error has been collected also reads as finished.
func (c *course) passesFIN(side Side) bool {
	return !c.broken[side] || c.ending == PeerClosed+Ending(side)
}

// silenceLimit is when a forwarding pair ends unless bytes move first.
func (c *course) silenceLimit(timeouts Timeouts) instant {
	switch {
	case c.resetting():
		return c.lastActive + resetGrace
	case c.finished[Peer] || c.finished[Backend]:
		return c.lastActive + min(timeouts.HalfClose, timeouts.Idle)
	default:
		return c.lastActive + timeouts.Idle
	}
}

// noteStall keeps half_close from cutting bytes that wait for a slow reader.
// The user timeout bounds that wait.
func (c *course) noteStall(now instant) {
	if !c.resetting() && (c.finished[Peer] || c.finished[Backend]) {
		c.lastActive = now
	}
}

func (c *course) noteSilence() {
	if c.ending != notEnding && !c.resetting() {
		c.detail = errHalfClosed
	}
	c.noteEnding(Idle, nil)
}

// nextCheck is when the pair next needs attention, or zero.
func (c *course) nextCheck(timeouts Timeouts) instant {
	if c.phase != forwarding {
		return c.deadline
	}
	return earliest(c.deadline, c.silenceLimit(timeouts))
}

func earliest(a, b instant) instant {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// count credits n delivered bytes, less what remains of the uncounted prefix.
func count(owner Owner, from Side, n int, uncounted *int) {
	if from == Peer && *uncounted > 0 {
		skipped := min(n, *uncounted)
		*uncounted -= skipped
		n -= skipped
	}
	own, shared := owner.Tallies()
	own[from].Add(uint64(n))
	shared[from].Add(uint64(n))
}
