package site

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/link"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

const (
	// askAgain is the pause before a tunnel that gave no final answer is asked again.
	askAgain = 100 * time.Millisecond
	// unknownsNeeded allows for an address that leads to several replicas.
	unknownsNeeded = 3
	// searchTime outlasts an outage of 10 s at the gateway that holds the link.
	searchTime = 12 * time.Second
	// A link that QUIC has failed soon after a move waits ever longer before it
	// leaves TLS again, since some firewalls pass a flow's first packets only.
	firstHoldDown, longestHoldDown = 2 * time.Second, 5 * time.Minute
)

var errFrozen = errors.New("the site is being upgraded")

// ask offers a link to a tunnel, and attaches it if the gateway accepts. Until
// then the link stays on the stream that it has.
func (u *uplink) ask(ctx context.Context, t *outbound, l *link.Link) (resume.Answer, error) {
	request, ok := l.Request()
	if !ok {
		return 0, errFrozen
	}
	stream, err := t.OpenLinkStream()
	if err != nil {
		return 0, err
	}
	ctx, cancel := u.whileUsable(ctx, t)
	defer cancel()
	unwatch := context.AfterFunc(ctx, func() { stream.Close() })
	var answer [1]byte
	if _, err = stream.Write(request.Append(nil)); err == nil {
		_, err = io.ReadFull(stream, answer[:])
	}
	switch accepted := err == nil && resume.Answer(answer[0]) == resume.Accepted; {
	case unwatch() && accepted && l.Attach(request, stream):
		u.update(func() {
			if u.goodTurn = t.turn; t.Timeouts().Resume > 0 {
				u.resume = t.Timeouts().Resume
			}
		})
		return resume.Accepted, nil
	case accepted:
		err = errFrozen
	case resume.Answer(answer[0]) == resume.Draining:
		u.update(func() { t.draining = true })
	}
	stream.Close()
	return resume.Answer(answer[0]), err
}

// keeper keeps one link on the best tunnel that will have it.
type keeper struct {
	*uplink
	link *link.Link
	// onMove hears of each tunnel that the link moves to.
	onMove func(*outbound)
	// tunnel carries the link, or last did, and has since movedAt. It is nil after an upgrade.
	tunnel  *outbound
	movedAt time.Time
	// holdDown is how long after movedAt a link on TLS stays there.
	holdDown time.Duration

	// refusedBy holds the tunnels whose gateways will not have the link. The rest
	// describes the search that began when one said so while the link was in need.
	refusedBy   map[*outbound]bool
	refusals    map[int]int // by gateway
	lastRefusal resume.Answer
	searchBegan time.Time
}

func (k *keeper) run(ctx context.Context) {
	k.refusedBy, k.refusals, k.movedAt = map[*outbound]bool{}, map[int]int{}, time.Now()
	var stopWaiting, stopSearching func()
	defer func() { k.setCount(&stopWaiting, &k.waiting, false); k.setCount(&stopSearching, &k.searching, false) }()
	for {
		_, changed := k.pick(takesNewLinks)
		detached := !k.link.Status().DetachedAt.IsZero()
		inNeed := detached || k.tunnel.Suspect()
		if !inNeed {
			k.searchBegan = time.Time{}
			clear(k.refusals)
		}
		t, _ := k.pick(func(t *outbound) bool { return k.suits(t, detached, inNeed) })
		other, _ := k.pick(func(*outbound) bool { return true })
		k.setCount(&stopWaiting, &k.waiting, inNeed)
		k.setCount(&stopSearching, &k.searching, inNeed && (t == nil && other != nil || !k.searchBegan.IsZero()))
		var again <-chan time.Time
		select {
		case <-k.link.Over():
			return
		default:
		}
		switch {
		case detached && k.searchIsOver():
			k.link.Abort(errors.New(k.lastRefusal.String()))
			return
		case !detached && inNeed && k.tunnel.MissesResets() && k.searchIsOver():
			k.tunnel.CloseAsReset()
		case t != nil && k.offer(ctx, t, inNeed):
			continue
		case t != nil:
			changed, again = nil, time.After(askAgain)
		case inNeed || k.tunnel.Kind() != k.kinds[0] && time.Since(k.movedAt) < k.holdDown:
			again = time.After(time.Second)
		}
		select {
		case <-changed:
		case <-again:
		case <-k.link.Detached():
		case <-k.link.Over():
		case <-ctx.Done():
			return
		}
	}
}

// setCount has the link counted in one of the uplink's counters, or no longer.
func (k *keeper) setCount(uncount *func(), counter *int, counted bool) {
	if counted && *uncount == nil {
		*uncount = k.count(counter)
	} else if !counted && *uncount != nil {
		(*uncount)()
		*uncount = nil
	}
}

func (k *keeper) suits(t *outbound, detached, inNeed bool) bool {
	switch {
	case k.refusedBy[t] || t == k.tunnel && !detached:
		return false
	case inNeed:
		return true
	default:
		return t.Resumable() && t.Kind() == k.kinds[0] && k.tunnel.Kind() != k.kinds[0] && time.Since(k.movedAt) >= k.holdDown
	}
}

// offer reports whether the tunnel gave a final answer.
func (k *keeper) offer(ctx context.Context, t *outbound, inNeed bool) bool {
	answer, err := resume.Unknown, error(nil) // A gateway from before resumption holds no links.
	if t.Resumable() {
		answer, err = k.ask(ctx, t, k.link)
	}
	switch {
	case err != nil || answer == resume.Later:
		return false
	case answer == resume.Accepted:
		k.moveTo(t)
		return true
	}
	for old := range k.refusedBy {
		if old.Err() != nil {
			delete(k.refusedBy, old)
		}
	}
	if k.refusedBy[t], k.lastRefusal = true, answer; inNeed {
		if k.refusals[k.network.gatewayOf(t.turn)]++; k.searchBegan.IsZero() {
			k.searchBegan = time.Now()
		}
	}
	return true
}

func (k *keeper) moveTo(t *outbound) {
	if k.tunnel != nil && k.tunnel.Kind() == carrier.QUIC && t.Kind() == carrier.TLS {
		if k.holdDown = min(max(2*k.holdDown, firstHoldDown), longestHoldDown); time.Since(k.movedAt) > time.Minute {
			k.holdDown = 0
		}
	}
	k.tunnel, k.movedAt, k.searchBegan = t, time.Now(), time.Time{}
	clear(k.refusals)
	k.onMove(t)
}

func (k *keeper) searchIsOver() bool {
	if k.searchBegan.IsZero() {
		return false
	}
	for gateway := range k.network.gateways {
		if k.refusals[gateway] < max(unknownsNeeded, k.network.addressCount(gateway)) {
			return time.Since(k.searchBegan) > searchTime
		}
	}
	return true
}
