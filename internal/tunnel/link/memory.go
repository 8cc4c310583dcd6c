package link

import (
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
)

// All of this file needs mu.

// room returns how many more bytes the replay buffer may take, and borrows for
// it if the other end has room for more than that.
func (l *Link) room(asked int) int {
	held, wanted := l.state.Unacked(), l.state.Wanted()
	if size := l.replay.Size(); held+asked > size && wanted > size {
		l.replay.Resize(size, min(wanted, 2*(held+asked)))
		l.scheduleReview()
	}
	return max(min(wanted, l.replay.Size())-held, 0)
}

// consume frees bytes that Read has returned, and lets the other end send more.
func (l *Link) consume(n int) {
	n = min(n, l.peeked)
	l.peeked -= n
	l.state.Consume(n)
	if consumed := l.state.Consumed(); consumed-l.grantedAt >= uint64(l.window.Size()/4) && l.attached != nil {
		l.grantedAt = consumed
		l.window.Grant(time.Now(), l.attached.RoundTrip(), l.state.Reserved())
		l.state.SetWindow(l.window.Size())
		l.scheduleReview()
	}
}

func (l *Link) scheduleReview() {
	if l.review == nil && max(l.window.Loan.Size(), l.replay.Size()) > tunnel.OwnWindow {
		l.review = time.AfterFunc(tunnel.IdleAfter/2, func() { l.update(l.reviewLoans) })
	}
}

// reviewLoans gives back what the link is not using, so that idle links leave the budget to busy ones.
func (l *Link) reviewLoans() {
	if l.review != nil {
		l.review.Stop()
		l.review = nil
	}
	if l.released {
		l.replay.Resize(0, 0)
		l.window.Loan.Resize(0, 0)
		return
	}
	l.replay.Resize(l.state.Unacked(), 0)
	l.window.Review(time.Now(), l.state.Reserved())
	l.state.SetWindow(l.window.Size())
	l.scheduleReview()
}
