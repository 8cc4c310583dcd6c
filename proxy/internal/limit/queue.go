package limit

import "sync"

// Queue holds waiting connections in order of arrival, and counts the bytes
// kept for them. The zero value is empty.
type Queue[T any] struct {
	mu             sync.Mutex
	oldest, newest *Entry[T]
	count, bytes   int
}

// Entry is one connection's place in one queue. It lives in the connection, so
// that joining allocates nothing.
type Entry[T any] struct {
	Value        T
	older, newer *Entry[T]
	bytes        int
	queued       bool
}

// Size is a queue's occupancy, or a bound on it.
type Size struct {
	Count, Bytes int
}

// Size returns the occupancy.
func (q *Queue[T]) Size() Size {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Size{q.count, q.bytes}
}

// TryPush adds an entry if that keeps the queue within bound.
func (q *Queue[T]) TryPush(entry *Entry[T], bytes int, bound Size) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.count >= bound.Count || q.bytes+bytes > bound.Bytes {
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
	if entry.queued {
		q.bytes += bytes - entry.bytes
		entry.bytes = bytes
	}
}

// Remove takes an entry out, and reports whether it was in.
func (q *Queue[T]) Remove(entry *Entry[T]) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !entry.queued {
		return false
	}
	q.remove(entry)
	return true
}

// Shed removes the oldest entries until the queue is within bound, and returns their values.
func (q *Queue[T]) Shed(bound Size) (shed []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.oldest != nil && (q.count > bound.Count || q.bytes > bound.Bytes) {
		shed = append(shed, q.oldest.Value)
		q.remove(q.oldest)
	}
	return shed
}

// Values returns the value of every entry, oldest first.
func (q *Queue[T]) Values() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	values := make([]T, 0, q.count)
	for entry := q.oldest; entry != nil; entry = entry.newer {
		values = append(values, entry.Value)
	}
	return values
}

func (q *Queue[T]) add(entry *Entry[T], bytes int) {
	entry.older, entry.bytes, entry.queued = q.newest, bytes, true
	if q.newest != nil {
		q.newest.newer = entry
	} else {
		q.oldest = entry
	}
	q.newest = entry
	q.count++
	q.bytes += bytes
}

func (q *Queue[T]) remove(entry *Entry[T]) {
	if entry.older != nil {
		entry.older.newer = entry.newer
	} else {
		q.oldest = entry.newer
	}
	if entry.newer != nil {
		entry.newer.older = entry.older
	} else {
		q.newest = entry.older
	}
	q.count--
	q.bytes -= entry.bytes
	entry.older, entry.newer, entry.bytes, entry.queued = nil, nil, 0, false
}
