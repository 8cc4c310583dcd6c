package traffic

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/pki"
)

// Receptor's back-off grows by half after each failed dial.
const firstRedial, slowestRedial = 5 * time.Second, 20 * time.Second

// Swarm is a number of peers that share a target and a pattern. Like Receptor
// nodes, they redial until they are told to stop.
type Swarm struct {
	target  Target
	pattern Pattern
	tally   tally
	peers   sync.WaitGroup

	// Ending dialling winds the links up in order; ending alive cuts them.
	alive, dialling context.Context
	abort, finish   context.CancelFunc
}

// NewSwarm returns a swarm with no peers, which is cut off when ctx ends.
func NewSwarm(ctx context.Context, target Target, pattern Pattern) *Swarm {
	s := &Swarm{target: target, pattern: pattern}
	s.alive, s.abort = context.WithCancel(ctx)
	s.dialling, s.finish = context.WithCancel(s.alive)
	return s
}

// Add starts count more peers, perSecond of them each second or all at once if
// that is zero. It returns when their certificates are made, as they start.
func (s *Swarm) Add(count, perSecond int) error {
	// The random part keeps apart the node IDs of runs on several hosts.
	batch := rand.Uint32()
	identities := make([]*pki.Leaf, count)
	for i := range identities {
		var err error
		identities[i], err = s.target.CA.Node(fmt.Sprintf("load-%08x-%d", batch, i))
		if err = errors.Join(err, s.dialling.Err()); err != nil {
			return err
		}
	}
	s.tally.peers.Add(int64(count))
	for i, identity := range identities {
		var delay time.Duration
		if perSecond > 0 {
			delay = time.Duration(i) * time.Second / time.Duration(perSecond)
		}
		s.peers.Go(func() { s.runPeer(identity, delay) })
	}
	return nil
}

func (s *Swarm) runPeer(identity *pki.Leaf, delay time.Duration) {
	backOff := firstRedial
	for first := true; sleep(s.dialling, nil, delay); first = false {
		start := time.Now()
		link, err := dial(s.dialling, s.target, identity)
		if err == nil {
			s.tally.dials.record(time.Since(start))
			s.tally.connected.Add(1)
		} else if s.dialling.Err() == nil {
			s.tally.fail(&s.tally.failedDials, "dial", err)
		}
		if first {
			s.tally.tried.Add(1)
		}
		if err == nil {
			s.runLink(link)
			backOff = firstRedial
		}
		delay, backOff = backOff, min(backOff*3/2, slowestRedial)
	}
}

func (s *Swarm) runLink(link *link) {
	defer s.tally.connected.Add(-1)
	link.pattern, link.tally = s.pattern, &s.tally
	switch err := link.run(s.alive, s.dialling.Done()); {
	case err == nil:
		s.tally.finished.Add(1)
	case s.alive.Err() == nil:
		s.tally.fail(&s.tally.lost, "link", err)
	}
}

// Counts returns the figures so far.
func (s *Swarm) Counts() Counts { return s.tally.counts() }

// ResetRoundTrips forgets the round trips timed so far.
func (s *Swarm) ResetRoundTrips() { s.tally.roundTrips.reset() }

// Finish stops the sending, waits for every echo still due, and closes the links.
func (s *Swarm) Finish() Counts {
	s.finish()
	s.peers.Wait()
	return s.Abort()
}

// Abort cuts the links, which then count as neither lost nor finished.
func (s *Swarm) Abort() Counts {
	s.abort()
	s.peers.Wait()
	return s.Counts()
}
