package handover

import (
	"runtime"

	"github.com/meshgate/meshgate/internal/fdstream"
)

func (s State) canPrecopy() bool {
	_, ok := s.Connections.(fdstream.Precopier)
	return ok
}

// sendPrecopy returns the state that remains to be saved.
func (s State) sendPrecopy(stream fdstream.Stream) (State, error) {
	rest, err := s.Connections.(fdstream.Precopier).SendPrecopy(stream)
	return s.afterPrecopy(rest, err, func() error {
		_, err := receive(stream, stepPrepared)
		return err
	})
}

// receivePrecopy returns the state that remains to be loaded.
func (s State) receivePrecopy(stream fdstream.Stream) (State, error) {
	rest, err := s.Connections.(fdstream.Precopier).ReceivePrecopy(stream)
	return s.afterPrecopy(rest, err, func() error { return send(stream, message{Step: stepPrepared}) })
}

func (s State) afterPrecopy(rest fdstream.Mover, err error, prepared func() error) (State, error) {
	if err != nil {
		return State{}, err
	}
	runtime.GC() // Or else the pre-copy's garbage would bring on a collection in the freeze.
	s.Connections, s.prepared = rest, prepared
	return s, prepared()
}

// finishParts keeps the time that the parts take to load out of the freeze.
func (s State) finishParts() error {
	if s.prepared == nil {
		return nil
	}
	return s.prepared()
}
