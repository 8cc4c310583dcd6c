package admin

import (
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	maxClients, minClients = 64, 8
	// leastStay gives a new client time to be read, and so also paces a flood of connections.
	leastStay = 20 * time.Millisecond
)

// clientLimit is the part of a process's descriptors that the proxy leaves for HTTP.
func clientLimit(descriptors int) int { return min(max(descriptors/32, minClients), maxClients) }

// clientSet bounds the descriptors that HTTP takes from peers. At the limit it
// drops an old client instead of refusing the new one, so that idle
// connections cannot lock out a liveness probe and get the gateway killed.
type clientSet struct {
	limit int
	open  sync.WaitGroup

	mu      sync.Mutex
	clients []client // the longest in its present state first
}

type client struct {
	conn  net.Conn
	busy  bool
	since time.Time
}

// track is called by the accept loop for a new client, and afterwards by that client's goroutine.
func (s *clientSet) track(conn net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.open.Add(1)
		for wait := s.admit(conn); wait > 0; wait = s.admit(conn) {
			time.Sleep(wait)
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.clients)
	s.clients = slices.DeleteFunc(s.clients, func(c client) bool { return c.conn == conn })
	if state == http.StateClosed || state == http.StateHijacked {
		s.open.Done()
	} else if len(s.clients) < before { // One that has been dropped stays off the list.
		s.clients = append(s.clients, client{conn: conn, busy: state == http.StateActive, since: time.Now()})
	}
}

// admit adds conn, or else says how long to wait for room.
func (s *clientSet) admit(conn net.Conn) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.clients) == s.limit {
		oldest := s.nextToDrop()
		if wait := leastStay - time.Since(s.clients[oldest].since); wait > 0 {
			return wait
		}
		_ = s.clients[oldest].conn.Close()
		s.clients = slices.Delete(s.clients, oldest, oldest+1)
	}
	s.clients = append(s.clients, client{conn: conn, since: time.Now()})
	return 0
}

// nextToDrop prefers an idle client, unless there are so few that the oldest of
// them could be a probe whose request is on its way.
func (s *clientSet) nextToDrop() int {
	idle, oldest := 0, 0
	for i, c := range slices.Backward(s.clients) {
		if !c.busy {
			idle++
			oldest = i
		}
	}
	if idle < s.limit/2 {
		return 0
	}
	return oldest
}
