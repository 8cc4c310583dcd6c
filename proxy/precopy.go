package proxy

import (
	"errors"
	"fmt"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/fdstream"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/handoff"
)

// precopy is what a mover knows after the steady links have gone ahead of the freeze.
type precopy struct {
	// received holds the new process's copies, in the order in which they came.
	received []*connection
}

// SendPrecopy implements [fdstream.Precopier].
func (s mover) SendPrecopy(stream fdstream.Stream) (fdstream.Mover, error) {
	s.control.Lock()
	defer s.control.Unlock()
	if err := s.canSave(); err != nil {
		return nil, err
	}
	s.precopies++
	// Growing the slice would hold up a loop.
	links := make([]handoff.Connection, 0, len(s.snapshot()))
	sent := s.tuned.Lend(func(pair pump.Frozen) bool {
		c := pair.Owner.(*connection)
		saved := c.export(pair)
		if saved.LinkKey != "" || saved.DoomedFor > 0 {
			return false
		}
		saved.Activity = "" // The other process must not judge by it, as a transfer may yet begin.
		c.precopy, links = s.precopies, append(links, saved)
		return true
	})
	defer sent()
	return mover{s.Server, &precopy{}}, handoff.Write(stream, handoff.Snapshot{Connections: links})
}

// ReceivePrecopy implements [fdstream.Precopier].
func (s mover) ReceivePrecopy(stream fdstream.Stream) (fdstream.Mover, error) {
	s.control.Lock()
	defer s.control.Unlock()
	if err := s.canLoad(); err != nil {
		return nil, err
	}
	snapshot, err := handoff.Read(stream)
	if err != nil {
		return nil, fmt.Errorf("reading the pre-copy: %w", err)
	}
	received, err := s.adopt(snapshot.Connections)
	return mover{s.Server, &precopy{received}}, err
}

// sendProgress says how far the pre-copied links have got. It returns the pairs
// that must be sent whole: those that are new, or are no longer steady.
func (s mover) sendProgress(stream fdstream.Stream, pairs []pump.Frozen) (rest []pump.Frozen, err error) {
	all := make([]handoff.Progress, 0, len(pairs))
	for i := range pairs {
		pair, c := &pairs[i], pairs[i].Owner.(*connection)
		c.mu.Lock()
		if c.precopy == s.precopies && pair.State.Steady() && c.drainFor(byConfig) == nil {
			moved := c.moved()
			all = append(all, handoff.Progress{
				ID: c.id, FromPeer: moved.Up, FromBackend: moved.Down,
				Silence: pair.State.Silence, Activity: c.activity(), UpdateRate: c.meter.Updates(),
			})
		} else {
			rest = append(rest, *pair)
		}
		c.mu.Unlock()
	}
	return rest, handoff.Write(stream, handoff.Snapshot{Progress: all})
}

// receiveProgress brings the copies up to date, and lets go of those that have no
// progress. That comes first, so that no link has its descriptors here twice.
func (s mover) receiveProgress(stream fdstream.Stream) (kept int, err error) {
	snapshot, err := handoff.Read(stream)
	if err != nil {
		return 0, err
	}
	for _, c := range s.precopy.received {
		if kept == len(snapshot.Progress) || snapshot.Progress[kept].ID != c.id {
			c.release()
			s.tuned.Disown(c.pair)
			continue
		}
		progress := &snapshot.Progress[kept]
		kept++
		s.tuned.SetSilence(c.pair, progress.Silence)
		c.mu.Lock()
		storeTally(&c.tally, [2]uint64{progress.FromPeer, progress.FromBackend})
		c.meter = activity.Resume(c.moved(), progress.Activity, progress.UpdateRate)
		c.mu.Unlock()
	}
	if kept < len(snapshot.Progress) {
		return 0, errors.New("it has the progress of a link that was not pre-copied")
	}
	return kept, nil
}
