package pump

import (
	"time"

	"golang.org/x/sys/unix"
)

// A pre-copy gives a steady pair's sockets to the next process while this one
// still forwards, so that the freeze has only to say how far each pair has got.

// lendChunk is how many pairs a loop describes between two looks at its sockets.
const lendChunk = 128

func (e *tuned) Lend(offer func(Frozen) bool) (sent func()) {
	for _, l := range e.loops {
		more := make(chan bool)
		for from := 0; l.post(func() { more <- l.lend(from, offer) }) && <-more; {
			from += lendChunk
		}
	}
	return func() {
		for _, l := range e.loops {
			l.post(l.endLending)
		}
	}
}

// lend offers one chunk of pairs, and reports whether more follow.
func (l *loop) lend(from int, offer func(Frozen) bool) bool {
	to := min(from+lendChunk, len(l.slots))
	for _, p := range l.slots[from:to] {
		if p == nil || p.phase != forwarding || p.legs[Peer].pipe != nil || p.legs[Backend].pipe != nil {
			continue
		}
		if frozen := p.describe(); frozen.State.Steady() {
			p.lent = offer(frozen)
			p.copied = p.copied || p.lent
		}
	}
	return to < len(l.slots)
}

func (l *loop) endLending() {
	for _, p := range l.slots {
		if p != nil {
			p.lent = false
		}
	}
	for _, fd := range l.unclosed {
		closeFD(fd)
	}
	l.unclosed = nil
}

// closeSocket ends a copied socket by hand, since a close sends nothing while
// another process holds it too. A lent descriptor stays open, or its number
// could go to another socket before it is sent.
func (p *pair) closeSocket(side Side) {
	fd := p.legs[side].fd
	if p.disconnects[side] {
		disconnect(fd)
	} else if p.copied {
		shutdown(fd, unix.SHUT_WR)
	}
	if p.lent {
		p.loop.unclosed = append(p.loop.unclosed, fd)
	} else {
		closeFD(fd)
	}
}

func (*tuned) SetSilence(adopted Pair, silence time.Duration) {
	adopted.(*pair).lastActive = clock() - silence
}

func (*tuned) Disown(adopted Pair) { adopted.(*pair).releaseMoved() }
