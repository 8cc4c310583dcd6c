package site

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

const (
	// askAgain is the pause before a tunnel that gave no final answer is asked again.
	askAgain = 100 * time.Millisecond
	// unknownsNeeded allows for an address that leads to several replicas.
	unknownsNeeded = 3
	// searchTime outlasts an outage of 10 s at the gateway that holds the link.
	searchTime = 12 * time.Second
)

var errFrozen = errors.New("the site is being upgraded")

// ask offers a link to a tunnel, and attaches it if the gateway accepts. Until
// then the link stays on the stream that it has.
func (u *uplink) ask(ctx context.Context, t *outbound, l *tunnel.Link) (resume.Answer, error) {
	request, ok := l.Request()
	if !ok {
		return 0, errFrozen
	}
	stream, err := t.OpenStream()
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
		u.noteCarried(t)
		return resume.Accepted, nil
	case accepted:
		err = errFrozen
	case resume.Answer(answer[0]) == resume.Draining:
		u.update(func() { t.draining = true })
	}
	stream.Close()
	return resume.Answer(answer[0]), err
}

// noteCarried remembers which way led to a gateway, and how long that gateway holds a link.
func (u *uplink) noteCarried(t *outbound) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.goodChoice = t.choice
	u.resume = cmp.Or(t.Timeouts().Resume, u.resume)
}

// keeper finds a link another tunnel whenever its own has closed or fallen silent.
type keeper struct {
	*uplink
	link *tunnel.Link
	// onMove hears of each tunnel that the link moves to.
	onMove func(*outbound)
	// tunnel carries the link, or last did. It is nil after an upgrade.
	tunnel *outbound

	// refusedBy holds the tunnels whose gateways will not have the link. The rest
	// describes the search that began when one said so while the link was in need.
	refusedBy   map[*outbound]bool
	refusals    map[int]int // by gateway
	lastRefusal resume.Answer
	searchBegan time.Time
}

func (k *keeper) run(ctx context.Context) {
	k.refusedBy, k.refusals = map[*outbound]bool{}, map[int]int{}
	var isWaiting, isSearching bool
	defer k.setCounted(&k.waiting, &isWaiting, false)
	defer k.setCounted(&k.searching, &isSearching, false)
	for {
		_, changed := k.pick(takesNewLinks)
		detached := !k.link.Status().DetachedAt.IsZero()
		inNeed := detached || k.tunnel.Suspect()
		if !inNeed {
			k.endSearch()
		}
		t, _ := k.pick(func(t *outbound) bool { return inNeed && !k.refusedBy[t] && (detached || t != k.tunnel) })
		other, _ := k.pick(func(*outbound) bool { return true })
		noneWillDo := t == nil && other != nil
		k.setCounted(&k.waiting, &isWaiting, inNeed)
		k.setCounted(&k.searching, &isSearching, inNeed && (noneWillDo || !k.searchBegan.IsZero()))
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
		case t != nil && k.offer(ctx, t):
			continue
		case t != nil:
			changed, again = nil, time.After(askAgain)
		case inNeed:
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

// setCounted has the link counted in one of the uplink's counters, or no longer.
func (k *keeper) setCounted(counter *int, isCounted *bool, counted bool) {
	switch {
	case counted && !*isCounted:
		k.add(counter, 1)
	case !counted && *isCounted:
		k.add(counter, -1)
	}
	*isCounted = counted
}

// offer reports whether the tunnel gave a final answer.
func (k *keeper) offer(ctx context.Context, t *outbound) bool {
	answer, err := k.ask(ctx, t, k.link)
	switch {
	case err != nil || answer == resume.Later:
		return false
	case answer == resume.Accepted:
		k.tunnel = t
		k.endSearch()
		k.onMove(t)
		return true
	}
	for old := range k.refusedBy {
		if old.Err() != nil {
			delete(k.refusedBy, old)
		}
	}
	k.refusedBy[t], k.lastRefusal = true, answer
	k.refusals[k.network.gatewayOf(t.choice)]++
	if k.searchBegan.IsZero() {
		k.searchBegan = time.Now()
	}
	return true
}

func (k *keeper) endSearch() {
	k.searchBegan = time.Time{}
	clear(k.refusals)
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
