package wsrelay

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// The time between two replacements of one node doubles from firstGap up to
// maxGap, which stays under the ten seconds that a hop waits for a claim.
const (
	firstGap = 2 * time.Second
	maxGap   = 8 * time.Second
	// calmTime after a replacement, the next counts as a first again.
	calmTime = time.Minute
)

// roster knows every live session, whichever configuration it began under.
type roster struct {
	log *slog.Logger

	mu       sync.Mutex
	sessions map[*session]identity
	// links holds, by node, the sessions whose claim was let through.
	links     map[string][]*session
	contests  map[contender]contest
	lastSweep time.Time
}

type contender struct{ host, node string }

// contest records the latest replacement of a node's link.
type contest struct {
	at  time.Time
	gap time.Duration
}

// turn is the answer to a claim.
type turn struct {
	// replaces lists the sessions that must end before the claim goes to the hop.
	replaces []*session
	// waitFor is not nil if that session keeps its place for the time of wait,
	// after which the claim is to be made again.
	waitFor *session
	wait    time.Duration
}

func newRoster(log *slog.Logger) *roster {
	return &roster{log: log, sessions: map[*session]identity{}, links: map[string][]*session{}, contests: map[contender]contest{}}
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
// rules deny that node. Only a peer that proved its identity replaces another.
func (r *roster) claim(s *session, who identity) turn {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.allows(s, who) {
		return turn{}
	}
	var rivals []*session
	for _, other := range r.links[who.node] {
		// A node may rightly link to two hops, by a route to each.
		if who.verified && (other.route.host == s.route.host || other.hop.remote == s.hop.remote) {
			rivals = append(rivals, other)
		}
	}
	if live := slices.IndexFunc(rivals, func(other *session) bool { return !other.hasEnded() }); live >= 0 {
		if wait := r.pace(contender{s.route.host, who.node}, time.Now()); wait > 0 {
			r.log.Warn("node replaced its link again; two machines may share its ID", "node", who.node, "route", s.route.host,
				"peer", s.conn.Info().Peer, "other_peer", rivals[live].conn.Info().Peer, "wait", wait.Round(time.Millisecond))
			return turn{waitFor: rivals[live], wait: wait}
		}
	}
	r.links[who.node] = append(r.links[who.node], s)
	return turn{replaces: rivals}
}

// pace returns how long a replacement must wait. If that is zero, it is recorded.
func (r *roster) pace(who contender, now time.Time) time.Duration {
	if now.Sub(r.lastSweep) > calmTime {
		r.lastSweep = now
		maps.DeleteFunc(r.contests, func(_ contender, c contest) bool { return now.Sub(c.at) > calmTime })
	}
	next := contest{at: now, gap: firstGap}
	if last, ok := r.contests[who]; ok && now.Sub(last.at) <= calmTime {
		if wait := last.gap - now.Sub(last.at); wait > 0 {
			return wait
		}
		next.gap = min(2*last.gap, maxGap)
	}
	r.contests[who] = next
	return 0
}
