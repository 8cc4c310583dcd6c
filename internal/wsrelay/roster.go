package wsrelay

import (
	"slices"
	"sync"

	"github.com/meshgate/meshgate/proxy"
)

// roster knows every live session, whichever configuration it began under.
type roster struct {
	mu       sync.Mutex
	sessions map[*session]identity
	// links holds, by node, the sessions whose claim was let through.
	links map[string][]*session
}

func newRoster() *roster {
	return &roster{sessions: map[*session]identity{}, links: map[string][]*session{}}
}

// enforce ends the sessions that break the rules now in force.
func (r *roster) enforce() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s, who := range r.sessions {
		r.allows(s, who)
	}
}

// allows ends a session that the rules in force deny.
func (r *roster) allows(s *session, who identity) bool {
	r.sessions[s] = who
	own, redial := s.conn.Handlers()
	for _, handler := range []proxy.Handler{own, redial} {
		if current, ok := handler.(*route); ok {
			if denial := current.rules.judge(who); denial != nil {
				s.end(denial)
			}
		}
	}
	return !s.hasEnded()
}

func (r *roster) join(s *session) (allowed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.allows(s, s.who)
}

func (r *roster) leave(s *session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	node := r.sessions[s].node
	delete(r.sessions, s)
	r.links[node] = slices.DeleteFunc(r.links[node], func(other *session) bool { return other == s })
	if len(r.links[node]) == 0 {
		delete(r.links, node)
	}
}

// claim decides on a session whose peer has said who it is, and ends it if the
// rules deny that node. It returns a live session that stands in its way, or else
// lets it through and returns those that are ending. Only a peer that proved its
// identity is compared with others.
func (r *roster) claim(s *session, who identity) (live *session, ended []*session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.allows(s, who) {
		return nil, nil
	}
	for _, other := range r.links[who.node] {
		// A node may rightly link to two hops, by a route to each.
		if who.verified && (other.route.host == s.route.host || other.hop.remote == s.hop.remote) {
			if !other.hasEnded() {
				return other, nil
			}
			ended = append(ended, other)
		}
	}
	r.links[who.node] = append(r.links[who.node], s)
	return nil, ended
}
