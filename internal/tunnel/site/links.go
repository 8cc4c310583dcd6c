package site

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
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
// then the link stays on the stream that it has. A refusal is a [resume.Answer].
func (u *uplink) ask(ctx context.Context, t *outbound, l *tunnel.Link) error {
	request, ok := l.Request()
	if !ok {
		return errFrozen
	}
	stream, err := t.OpenStream()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		u.until(ctx, func() bool { return !t.Usable() })
	}()
	unwatch := context.AfterFunc(ctx, func() { stream.Close() })
	var reply [1]byte
	if _, err = stream.Write(request.Append(nil)); err == nil {
		_, err = io.ReadFull(stream, reply[:])
	}
	answer := resume.Answer(reply[0])
	switch {
	case unwatch() && answer == resume.Accepted && l.Attach(request, stream):
		_, told := t.Timeouts()
		u.resume.Store(cmp.Or(int64(told), u.resume.Load()))
		u.goodChoice.Store(int64(t.choice))
		return nil
	case answer == resume.Accepted:
		err = errFrozen
	case answer == resume.Draining:
		u.update(func() { t.draining = true })
	}
	stream.Close()
	return cmp.Or[error](err, answer)
}

// keeper finds a link another tunnel whenever its own has closed or fallen silent.
type keeper struct {
	*uplink
	*peer

	// refusedBy holds the tunnels whose gateways will not have the link. The rest
	// describes the search that began when one said so while the link was in need.
	refusedBy   map[*outbound]bool
	refusals    map[*target]int
	lastRefusal resume.Answer
	searchBegan time.Time
}

// run returns once the link is over.
func (k *keeper) run() {
	ctx := k.link.Needed()
	k.refusedBy, k.refusals = map[*outbound]bool{}, map[*target]int{}
	defer k.mark(k.waiting, k.link, false)
	defer k.mark(k.searching, k.link, false)
	for ctx.Err() == nil {
		_, changed := k.pick(takesNewLinks)
		last := k.tunnel.Load() // After an upgrade it is nil, and the link is detached.
		detached := k.link.Status().Waiting > 0
		inNeed := detached || last.Suspect()
		if !inNeed {
			k.endSearch()
		}
		t, _ := k.pick(func(t *outbound) bool { return inNeed && !k.refusedBy[t] && (detached || t != last) })
		other, _ := k.pick(func(*outbound) bool { return true })
		noneWillDo := t == nil && other != nil
		k.mark(k.waiting, k.link, inNeed)
		k.mark(k.searching, k.link, inNeed && (noneWillDo || !k.searchBegan.IsZero()))
		var again <-chan time.Time
		switch {
		case ctx.Err() != nil:
		case detached && k.searchIsOver():
			k.link.Abort(k.lastRefusal)
			return
		case !detached && inNeed && last.MissesResets() && k.searchIsOver():
			last.CloseAsReset()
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
		case <-ctx.Done():
		}
	}
}

// offer reports whether the tunnel gave a final answer.
func (k *keeper) offer(ctx context.Context, t *outbound) bool {
	err := k.ask(ctx, t, k.link)
	answer, answered := errors.AsType[resume.Answer](err)
	switch {
	case err == nil:
		k.tunnel.Store(t)
		k.endSearch()
		k.site.metrics.resumes.Inc()
		k.site.server.Record().Info("link resumed", "resumed",
			slog.Uint64("id", k.conn.Info().ID), slog.String("address", t.address), slog.String("transport", t.Kind))
		return true
	case !answered || answer == resume.Later:
		return false
	}
	maps.DeleteFunc(k.refusedBy, func(old *outbound, _ bool) bool { return old.Err() != nil })
	k.refusedBy[t], k.lastRefusal = true, answer
	k.refusals[k.gatewayOf(t.choice)]++
	k.searchBegan = cmp.Or(k.searchBegan, time.Now())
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
	for _, gateway := range k.gateways {
		if k.refusals[gateway] < max(unknownsNeeded, int(gateway.addresses.Load())) {
			return time.Since(k.searchBegan) > searchTime
		}
	}
	return true
}
