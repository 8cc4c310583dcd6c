package limit

import "sync"

// Room holds waiting connections in order of arrival, and counts the bytes
// kept for them. The zero value is empty.
type Room[T any] struct {
	mu             sync.Mutex
	oldest, newest *Seat[T]
	count, bytes   int
}

// Seat is one connection's place in one room. It lives in the connection, so
// that entering allocates nothing.
type Seat[T any] struct {
	Guest        T
	older, newer *Seat[T]
	bytes        int
	taken        bool
}

// Size is a room's occupancy, or a bound on it.
type Size struct {
	Count, Bytes int
}

// Size returns the occupancy.
func (r *Room[T]) Size() Size {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Size{r.count, r.bytes}
}

// Enter seats a guest if that keeps the room within bound.
func (r *Room[T]) Enter(seat *Seat[T], bytes int, bound Size) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count >= bound.Count || r.bytes+bytes > bound.Bytes {
		return false
	}
	r.add(seat, bytes)
	return true
}

// Push seats a guest whatever the occupancy. Follow it with Shed.
func (r *Room[T]) Push(seat *Seat[T]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(seat, 0)
}

// Weigh sets the bytes kept for a seated guest.
func (r *Room[T]) Weigh(seat *Seat[T], bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seat.taken {
		r.bytes += bytes - seat.bytes
		seat.bytes = bytes
	}
}

// Leave frees a seat, and reports whether it was taken.
func (r *Room[T]) Leave(seat *Seat[T]) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !seat.taken {
		return false
	}
	r.remove(seat)
	return true
}

// Shed unseats the oldest guests until the room is within bound, and returns them.
func (r *Room[T]) Shed(bound Size) (shed []T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.oldest != nil && (r.count > bound.Count || r.bytes > bound.Bytes) {
		shed = append(shed, r.oldest.Guest)
		r.remove(r.oldest)
	}
	return shed
}

// Guests returns everyone, oldest first.
func (r *Room[T]) Guests() []T {
	r.mu.Lock()
	defer r.mu.Unlock()
	guests := make([]T, 0, r.count)
	for seat := r.oldest; seat != nil; seat = seat.newer {
		guests = append(guests, seat.Guest)
	}
	return guests
}

func (r *Room[T]) add(seat *Seat[T], bytes int) {
	seat.older, seat.bytes, seat.taken = r.newest, bytes, true
	if r.newest != nil {
		r.newest.newer = seat
	} else {
		r.oldest = seat
	}
	r.newest = seat
	r.count++
	r.bytes += bytes
}

func (r *Room[T]) remove(seat *Seat[T]) {
	if seat.older != nil {
		seat.older.newer = seat.newer
	} else {
		r.oldest = seat.newer
	}
	if seat.newer != nil {
		seat.newer.older = seat.older
	} else {
		r.newest = seat.older
	}
	r.count--
	r.bytes -= seat.bytes
	seat.older, seat.newer, seat.bytes, seat.taken = nil, nil, 0, false
}
