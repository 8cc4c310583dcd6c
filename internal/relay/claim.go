package relay

import (
	"fmt"
	"time"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/proxy"
)

const (
	// pingTime is how long a node's older session has to show that it is alive.
	pingTime, pingPoll = 2 * time.Second, 20 * time.Millisecond
	// resetTime lets a hop act on a reset, which unlike a close it does not answer.
	resetTime = 200 * time.Millisecond
)

// claimNode returns once the hop can be told of the node, having ended its dead
// sessions. If one is alive, the node has been cloned and this session is refused.
func (s *session) claimNode() error {
	for {
		live, ended := s.route.relay.claim(s, s.who)
		if live == nil {
			for _, older := range ended {
				s.awaitRelease(older)
			}
			break
		}
		if s.ping(live) {
			return refusal(proxy.ReasonDuplicateNode, ws.StatusPolicyViolation,
				"duplicate node ID: the machine at %v still answers as %q", live.conn.Info().Peer.Addr(), s.who.node)
		}
		if s.hasEnded() {
			break
		}
		if !live.hasEnded() {
			live.end(goingAway(proxy.ReasonReplaced, fmt.Sprintf("the node connected again from %v", s.conn.Info().Peer)))
		}
	}
	if s.hasEnded() {
		return s.ending
	}
	return nil
}

// ping reports whether the peer of an older session shows life within pingTime.
// On a full link the ping or its answer waits behind data, so other signs count too.
func (s *session) ping(older *session) (alive bool) {
	peer := older.peer
	first := peer.progress()
	go older.safely(func() { peer.sendControl(message{op: ws.OpPing}) })()
	last := first
	for range pingTime / pingPoll {
		select {
		case <-older.ended.Done():
			return false
		case <-s.ended.Done():
			return false
		case <-time.After(pingPoll):
		}
		if alive { // One poll later, as what came may have been its close.
			return !older.hasEnded()
		}
		if peer.failed() != nil {
			return false
		}
		now := peer.progress()
		// The kernel of a frozen peer acknowledges bytes too, but makes no room for a backlog.
		takesBacklog := last.Unsent > 0 && now.acked() > last.acked()
		alive, last = now.arrived > first.arrived || takesBacklog, now
	}
	// While the relay itself is not reading, an acknowledgement is all that can come.
	return alive || last.Unread > 0 && last.acked() > first.written
}

// awaitRelease gives the hop time to let go of an older session, as until then it refuses the node.
func (s *session) awaitRelease(older *session) {
	select {
	case <-older.released:
		if older.hop.cut.Load() {
			time.Sleep(resetTime)
		}
	case <-time.After(answerTime):
	case <-s.ended.Done():
	}
}
