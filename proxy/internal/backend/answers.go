package backend

import (
	"cmp"
	"errors"
	"time"
)

// mostHangUps is how many peers in a row a backend may close without a byte before
// it is unfit. One or two may have sent it nonsense.
const mostHangUps = 3

var errHangsUp = errors.New("it accepts connections and closes them without sending a byte, as a forwarder to a stopped hop does")

// Answered records that the backend has sent bytes, and so is fit again.
func (b *Backend) Answered() {
	b.answeredAt.Store(time.Now().UnixNano())
	b.hangUps.Store(0)
	wasUnfit := b.unfit.Swap(nil) != nil
	if wasUnfit && b.Up() {
		b.pool.Changed(b, nil)
	}
}

// HungUp records that the backend closed a connection without sending a byte.
func (b *Backend) HungUp() {
	if b.hangUps.Add(1) >= mostHangUps {
		b.Demote(errHangsUp)
	}
}

// Health is what an operator is told. A backend that accepts and then fails its
// peers is down too, although it is still dialled, as only a peer can show that
// it has recovered. The time is zero if it has never answered.
func (b *Backend) Health() (answered time.Time, failure error) {
	if at := b.answeredAt.Load(); at != 0 {
		answered = time.Unix(0, at)
	}
	if unfit := b.unfit.Load(); unfit != nil {
		failure = *unfit
	}
	return answered, cmp.Or(b.LastError(), failure)
}
