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
	// number marks the old process's links that were sent.
	number uint32
	// received holds the new process's copies, in the order in which they came.
	received []*connection
	progress *handoff.ProgressList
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
	return mover{s.Server, &precopy{number: s.precopies, progress: handoff.NewProgressList(len(links))}}, handoff.Write(stream, handoff.Snapshot{Connections: links})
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
	return mover{s.Server, &precopy{received: received, progress: handoff.NewProgressList(len(received))}}, err
}

// noteProgress reports false for a link that must be sent whole: one that is new, or no longer steady.
func (p *precopy) noteProgress(c *connection, state *pump.State) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.precopy != p.number || !state.Steady() || c.drainFor(byConfig) != nil {
		return false
	}
	p.progress.Add(handoff.Progress{ID: c.id, Bytes: loadTally(&c.tally), Silence: state.Silence, UpdateRate: c.meter.Updates(), Activity: c.activity()})
	return true
}

// receiveProgress brings the copies up to date, and lets go of those that have no
// progress. That comes first, so that no link has its descriptors here twice.
func (s mover) receiveProgress(stream fdstream.Stream) (kept int, err error) {
	list := s.precopy.progress
	if err := list.Receive(stream); err != nil {
		return 0, err
	}
	for _, c := range s.precopy.received {
		if kept < list.Len() && c.catchUp(list.At(kept)) {
			kept++
			continue
		}
		c.release()
		s.tuned.Disown(c.pair)
	}
	if kept < list.Len() {
		return 0, errors.New("it has the progress of a link that was not pre-copied")
	}
	return kept, nil
}

// catchUp reports false if the progress is another link's.
func (c *connection) catchUp(progress handoff.Progress) bool {
	if progress.ID != c.id {
		return false
	}
	c.server.tuned.SetSilence(c.pair, progress.Silence)
	c.mu.Lock()
	defer c.mu.Unlock()
	storeTally(&c.tally, progress.Bytes)
	c.meter = activity.Resume(c.moved(), progress.Activity, progress.UpdateRate)
	return true
}
