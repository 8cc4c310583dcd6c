package kube

import (
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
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

// store keeps the objects of one feed in decoded form. It is a
// cache.ReflectorStore, hence the untyped arguments.
type store struct {
	decode  func(json []byte) item
	changed signal

	mu    sync.Mutex
	items map[objectName]item
	state freshness
}

func (s *store) Add(obj any) error { return s.Update(obj) }

func (s *store) Update(obj any) error {
	name, decoded, err := s.convert(obj)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.items[name], decoded) {
		s.items[name] = decoded
		s.changed.raise()
	}
	return nil
}

func (s *store) Delete(obj any) error {
	name, _, err := s.convert(obj)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.items, name)
	s.changed.raise()
	return err
}

func (s *store) Replace(objects []any, _ string) error {
	items := make(map[objectName]item, len(objects))
	for _, obj := range objects {
		name, decoded, err := s.convert(obj)
		if err != nil {
			return err
		}
		items[name] = decoded
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items, s.state = items, current
	s.changed.raise()
	return nil
}

func (s *store) Resync() error { return nil }

func (s *store) convert(obj any) (objectName, item, error) {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return objectName{}, nil, fmt.Errorf("unexpected object of type %T", obj)
	}
	data, err := u.MarshalJSON()
	return objectName{u.GetNamespace(), u.GetName()}, s.decode(data), err
}

func (s *store) mark(state freshness) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != state {
		s.state = state
		s.changed.raise()
	}
}

func (s *store) isDenied() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state == denied
}

func (s *store) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.items) > 0 {
		clear(s.items)
		s.changed.raise()
	}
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
