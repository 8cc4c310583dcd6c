package handshake

// Usage counts the handshakes that have yet to start, and those that have.
func (q *Queue) Usage() (waiting, underWay int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting, q.underWay
}
