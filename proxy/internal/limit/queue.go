package limit

import (
	"cmp"
	"sync"
)

// Queue holds waiting connections in order of arrival, and counts the bytes
// kept for them. The zero value is empty.
type Queue[T any] struct {
	mu sync.Mutex
	// ring joins the newest entry to the oldest, so that none lacks a neighbour.
	ring Entry[T]
	size Size
}

// Entry is one connection's place in one queue. It lives in the connection, so
// that joining allocates nothing.
type Entry[T any] struct {
	Value        T
	older, newer *Entry[T] // nil unless it is in a queue
	bytes        int
}

// Size is a queue's occupancy, or a bound on it.
type Size struct {
	Count, Bytes int
}

// Size returns the occupancy.
func (q *Queue[T]) Size() Size {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.size
}

// TryPush adds an entry if that keeps the queue within bound.
func (q *Queue[T]) TryPush(entry *Entry[T], bytes int, bound Size) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.size.Count >= bound.Count || q.size.Bytes+bytes > bound.Bytes {
		return false
	}
	q.add(entry, bytes)
	return true
}

// Push adds an entry whatever the occupancy. Follow it with Shed.
func (q *Queue[T]) Push(entry *Entry[T], bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(entry, bytes)
}

// SetBytes sets the bytes kept for an entry that is in the queue.
func (q *Queue[T]) SetBytes(entry *Entry[T], bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if entry.older != nil {
		q.size.Bytes += bytes - entry.bytes
		entry.bytes = bytes
	}
}

// Remove takes an entry out, and reports whether it was in.
func (q *Queue[T]) Remove(entry *Entry[T]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if entry.older == nil {
		return false
	}
	q.remove(entry)
	return true
}

// Shed removes the oldest entries until the queue is within bound, and returns their values.
func (q *Queue[T]) Shed(bound Size) (shed []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.size.Count > 0 && (q.size.Count > bound.Count || q.size.Bytes > bound.Bytes) {
		shed = append(shed, q.ring.newer.Value)
		q.remove(q.ring.newer)
	}
	return shed
}

// Values returns the value of every entry, oldest first.
func (q *Queue[T]) Values() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	values := make([]T, 0, q.size.Count)
	for entry := q.ring.newer; len(values) < q.size.Count; entry = entry.newer {
		values = append(values, entry.Value)
	}
	return values
}

func (q *Queue[T]) add(entry *Entry[T], bytes int) {
	entry.older, entry.newer, entry.bytes = cmp.Or(q.ring.older, &q.ring), &q.ring, bytes
	entry.older.newer = entry
	q.ring.older = entry
	q.size.Count++
	q.size.Bytes += bytes
}

func (q *Queue[T]) remove(entry *Entry[T]) {
	entry.older.newer = entry.newer
	entry.newer.older = entry.older
	q.size.Count--
	q.size.Bytes -= entry.bytes
	entry.older, entry.newer, entry.bytes = nil, nil, 0
}
