package backend

import (
	"cmp"
	"time"
)

// Answered records that the backend has sent bytes, and so is fit again.
func (b *Backend) Answered() {
	b.answeredAt.Store(time.Now().UnixNano())
	if b.unfit.Load() != nil && b.unfit.Swap(nil) != nil && b.Up() {
		b.pool.Changed(b, nil)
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
