package site

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

const (
	// surplusAfter gives the links that look for their gateway time to try a new tunnel.
	surplusAfter  = time.Second
	pruneInterval = 250 * time.Millisecond
	// defaultResume holds until a gateway has told its own.
	defaultResume = time.Minute
)

// uplink holds the site's tunnels, and keeps one ready for new connections.
type uplink struct {
	network
	options carrier.DialOptions
	// kinds are the carriers that may be used, the best first.
	kinds  []carrier.Kind
	log    *slog.Logger
	opened func()
	// wrap puts a carrier's socket under the memory budget.
	wrap func(net.Conn) pump.Conn
	// running holds the dialers and the tunnels' goroutines.
	running sync.WaitGroup
	// goodChoice is the choice, as [network.resolve] counts them, that last carried a link, and resume how long its gateway holds one.
	goodChoice, resume atomic.Int64

	mu      sync.Mutex
	tunnels []*outbound
	// failures holds the newest failure of each carrier to each gateway, until a tunnel opens.
	failures map[attemptKey]attempt
	// waiting holds the links that need a tunnel now, and searching
	// those of them for which none of the usable ones will do.
	waiting, searching map[*tunnel.Link]bool
	// unanswered counts the TLS dials that have their TCP connection, and wait for the handshake.
	unanswered   int
	unansweredAt time.Time
	// lastKind is the carrier of the newest tunnel.
	lastKind carrier.Kind
	// wantedAt is since when the site has needed another tunnel, or zero while it does not.
	wantedAt time.Time
	// changed is closed and replaced when a tunnel comes, goes or changes its use, and when the need for one changes.
	changed chan struct{}
}

// outbound is one of the uplink's tunnels.
type outbound struct {
	*carrier.Outbound
	choice  int
	address string
	// dialled is when the dialer got it.
	dialled time.Time
	// draining says that its gateway takes no new links. The uplink's mu guards it.
	draining bool
}

type attemptKey struct {
	kind    carrier.Kind
	gateway *target
}

// update changes the uplink, and wakes everything that waits on it.
func (u *uplink) update(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	u.wantedAt = since(u.wantedAt, len(u.searching) > 0 || u.best(takesNewLinks) == nil)
	u.unansweredAt = since(u.unansweredAt, u.unanswered > 0)
	close(u.changed)
	u.changed = make(chan struct{})
}

// since keeps the time from which a condition has held, which is zero while it does not.
func since(began time.Time, holds bool) time.Time {
	if !holds {
		return time.Time{}
	}
	return cmp.Or(began, time.Now())
}

func (u *uplink) announce() { u.update(func() {}) }

// pick returns the best usable tunnel that suits, or nil: TLS before QUIC, and
// then the oldest, so that the choice is steady. Suits is called under mu.
func (u *uplink) pick(suits func(*outbound) bool) (t *outbound, changed <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.best(suits), u.changed
}

// best needs mu.
func (u *uplink) best(suits func(*outbound) bool) *outbound {
	for _, kind := range u.kinds {
		for _, t := range u.tunnels {
			if t.Kind == kind && t.Usable() && suits(t) {
				return t
			}
		}
	}
	return nil
}

func takesNewLinks(t *outbound) bool { return !t.draining }

// current returns the tunnel for new connections, or nil.
func (u *uplink) current() *outbound {
	t, _ := u.pick(takesNewLinks)
	return t
}

// gatewayIsBusy reports that the way which last led to a tunnel is open, and slow to answer. It needs mu.
func (u *uplink) gatewayIsBusy() bool { return u.unanswered > 0 && u.lastKind == carrier.TLS }

// patience returns how long a new peer waits for a tunnel before it tries passthrough.
func (u *uplink) patience() time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.best(takesNewLinks) != nil:
		return defaultHold
	case u.gatewayIsBusy():
		return busyFallbackAfter
	default:
		return fallbackAfter
	}
}

// mark puts a link in a set, or takes it out. It announces only a change to or
// from an empty set, or each link would wake all the others.
func (u *uplink) mark(set map[*tunnel.Link]bool, l *tunnel.Link, member bool) {
	u.mu.Lock()
	wasEmpty := len(set) == 0
	delete(set, l)
	if member {
		set[l] = true
	}
	crossed := wasEmpty != (len(set) == 0)
	u.mu.Unlock()
	if crossed {
		u.announce()
	}
}

// await returns at a change, a timer or the end of ctx. Either channel may be nil.
func await(ctx context.Context, changed <-chan struct{}, timer <-chan time.Time) {
	select {
	case <-changed:
	case <-timer:
	case <-ctx.Done():
	}
}

func (u *uplink) resumeTimeout() time.Duration {
	return cmp.Or(time.Duration(u.resume.Load()), defaultResume)
}

// untrusted returns a failure that waiting cannot mend: with every gateway, one end would not trust the other.
func (u *uplink) untrusted() (err error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, gateway := range u.gateways {
		at := slices.IndexFunc(u.kinds, func(kind carrier.Kind) bool {
			return carrier.IsCertificateError(u.failures[attemptKey{kind, gateway}].err)
		})
		if at < 0 {
			return nil
		}
		err = u.failures[attemptKey{u.kinds[at], gateway}].err
	}
	return err
}

// foundNoTunnel reports that, since a time, something other than a tunnel has
// answered the TLS carrier, and that QUIC has had its chance.
func (u *uplink) foundNoTunnel(since time.Time) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.failures {
		if carrier.IsNoTunnel(f.err) && f.dialled.After(since) {
			return !u.wantedAt.IsZero() && time.Since(u.wantedAt) >= quicChance
		}
	}
	return false
}

// whyDown says why each carrier is not open to these gateways. It needs mu.
func (u *uplink) whyDown(gateways ...*target) string {
	var reasons []string
	for _, kind := range u.kinds {
		newest := attempt{err: noAnswer(kind)}
		for _, g := range gateways {
			if f := u.failures[attemptKey{kind, g}]; f.dialled.After(newest.dialled) {
				newest = f
			}
		}
		reasons = append(reasons, strings.ToUpper(kind)+": "+carrier.Describe(newest.err))
	}
	return strings.Join(reasons, "; ")
}

// run keeps the tunnels until ctx ends, which closes them all.
func (u *uplink) run(ctx context.Context) {
	u.announce() // The first tunnel is wanted from now.
	for _, kind := range u.kinds {
		u.running.Go(func() { (&dialer{uplink: u, kind: kind}).run(ctx) })
	}
	for ctx.Err() == nil {
		_, changed := u.pick(takesNewLinks)
		var again <-chan time.Time
		if u.prune() {
			again = time.After(pruneInterval)
		}
		await(ctx, changed, again)
	}
}

// prune lets go of the tunnels that are not needed, and reports whether any other than the current one is left.
func (u *uplink) prune() (surplus bool) {
	u.mu.Lock()
	current, others := u.best(takesNewLinks), slices.Clone(u.tunnels)
	u.mu.Unlock()
	if current == nil {
		return false // Any of them may yet come back.
	}
	for _, t := range others {
		switch {
		case t == current || t.Streams() > 0:
		case t.Suspect():
			t.Close(carrier.CodeClosed, "")
		case time.Since(t.dialled) > surplusAfter:
			t.Retire()
		}
	}
	return len(others) > 1
}

// until waits for a condition, which is judged under mu. It returns false if ctx ends first.
func (u *uplink) until(ctx context.Context, holds func() bool) bool {
	for ctx.Err() == nil {
		u.mu.Lock()
		held, changed := holds(), u.changed
		u.mu.Unlock()
		if held {
			return true
		}
		await(ctx, changed, nil)
	}
	return false
}
