package kube

import (
	"reflect"
	"sync"
)

// freshness says how far a store can be trusted.
type freshness int

const (
	// stale: the cluster may hold objects that the store lacks.
	stale freshness = iota
	current
	// unavailable: the kind is not installed, or it is forbidden and we were told to do without it.
	unavailable
	// denied is stale until the operator acts: the kind is installed, and we may not list it.
	denied
)

func (f freshness) behind() bool { return f == stale || f == denied }

// store keeps the objects of one feed in decoded form.
type store struct {
	changed signal

	mu    sync.Mutex
	items map[objectName]item
	state freshness
}

// put deletes the object if it is given nil.
func (s *store) put(name objectName, decoded item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if reflect.DeepEqual(s.items[name], decoded) {
		return
	}
	s.items[name] = decoded
	if decoded == nil {
		delete(s.items, name)
	}
	s.changed.raise()
}

func (s *store) replace(items map[objectName]item, state freshness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.items)+len(items) > 0 || s.state != state {
		s.changed.raise()
	}
	s.items, s.state = items, state
}

func (s *store) mark(state freshness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != state {
		s.state = state
		s.changed.raise()
	}
}

func (s *store) freshness() freshness {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// addTo returns the freshness that the objects had when they were added.
func (s *store) addTo(to *snapshot) freshness {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.items {
		item.addTo(to)
	}
	return s.state
}

// signal wakes one goroutine. Raising it again before that is free.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
