package relay

import (
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/proxy"
)

// Relay holds what relay routes share, and what outlives a reload. It knows
// every live session, whichever configuration it began under.
type Relay struct {
	store *certs.Store

	mu       sync.Mutex
	sessions map[*session]identity
	// byNode holds, by node, the sessions whose claim was let through.
	byNode map[string][]*session
	// joined counts the sessions since memory was last given back, which tidying does.
	joined  int
	tidying *time.Timer
}

// New returns a relay with no routes.
func New(store *certs.Store) *Relay {
	return &Relay{store: store, sessions: map[*session]identity{}, byNode: map[string][]*session{}}
}

// enforce ends the sessions that break the rules now in force.
func (r *Relay) enforce() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s, who := range r.sessions {
		r.applyRules(s, who)
	}
}

// applyRules ends a session that the rules in force deny, and reports whether it lives on.
func (r *Relay) applyRules(s *session, who identity) bool {
	r.sessions[s] = who
	own, redial := s.conn.Handlers()
	for _, handler := range []proxy.Handler{own, redial} {
		if current, ok := handler.(*route); ok {
			if denial := current.rules.check(who); denial != nil {
				s.end(denial)
			}
		}
	}
	return !s.hasEnded()
}

func (r *Relay) add(s *session) (allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tidySoon()
	return r.applyRules(s, s.who)
}

// tidySoon gives memory back once a wave of peers is in. Their handshakes leave five
// times as much garbage as their links keep, and an idle process would never return it.
// A wave must be a fair share of all sessions, since each collection visits them all.
func (r *Relay) tidySoon() {
	const smallestWave, calm = 64, 500 * time.Millisecond
	r.joined++
	if r.joined < max(smallestWave, len(r.sessions)/8) {
		return
	}
	if r.tidying != nil {
		r.tidying.Stop()
	}
	r.tidying = time.AfterFunc(calm, func() {
		r.mu.Lock()
		r.joined = 0
		r.mu.Unlock()
		debug.FreeOSMemory()
	})
}

func (r *Relay) remove(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	node := r.sessions[s].node
	delete(r.sessions, s)
	r.byNode[node] = slices.DeleteFunc(r.byNode[node], func(other *session) bool { return other == s })
	if len(r.byNode[node]) == 0 {
		delete(r.byNode, node)
	}
}

// claim decides on a session whose peer has said who it is, and ends it if the
// rules deny that node. It returns a live session that stands in its way, or else
// lets it through and returns those that are ending. Only a peer that proved its
// identity is compared with others.
func (r *Relay) claim(s *session, who identity) (live *session, ended []*session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.applyRules(s, who) {
		return nil, nil
	}
	for _, other := range r.byNode[who.node] {
		// A node may rightly link to two hops, by a route to each.
		if who.verified && (other.route.host == s.route.host || other.hop.remote == s.hop.remote) {
			if !other.hasEnded() {
				return other, nil
			}
			ended = append(ended, other)
		}
	}
	r.byNode[who.node] = append(r.byNode[who.node], s)
	return nil, ended
}
