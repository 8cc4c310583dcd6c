package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Attempts to dial overlap, so that neither a lost packet nor a dead address
// among the gateway's makes the site wait for a timeout. The gaps between them
// only ever grow while the site is without a tunnel, so overload cannot feed itself.
const (
	// quickRedial is the least gap. It follows a refusal while a link or a peer is waiting.
	quickRedial = 150 * time.Millisecond
	// Otherwise the gap doubles from firstRedial, to one of the other two.
	firstRedial, urgentRedial, lastRedial = 400 * time.Millisecond, time.Second, 4 * time.Second
	// busyRedial is the least gap while a gateway has taken a connection, and has yet to answer it.
	busyRedial = 2 * time.Second
	// noTunnelRedial spares the hop, which logs each attempt that is routed to it.
	noTunnelRedial = time.Minute
	// tlsHeadStart is how long QUIC holds back for TLS, which is the faster on a lossy path.
	tlsHeadStart = 300 * time.Millisecond
	// busyHeadStart replaces it while the gateway is slow to answer, as both carriers wait in
	// one queue. It leaves time for QUIC within the 11 s that an idle link is sure to have.
	busyHeadStart = 7 * time.Second
	// tlsLastChance is the least time that TLS gets once QUIC has shown that the gateway is there.
	tlsLastChance = time.Second
)

func noAnswer(kind carrier.Kind) error {
	return fmt.Errorf("%w over %s", carrier.ErrNoAnswer, map[carrier.Kind]string{carrier.QUIC: "UDP", carrier.TLS: "TCP"}[kind])
}

// dialer opens tunnels of one kind whenever the uplink wants one.
type dialer struct {
	*uplink
	kind        carrier.Kind
	lastAttempt time.Time
	// backoff is the gap after lastAttempt, unless failure, which is what has failed since, says otherwise.
	backoff time.Duration
	failure error
}

// attempt is one dial, and its tunnel unless it failed.
type attempt struct {
	outbound
	err error
	// connected says that the TLS carrier got as far as its TCP connection.
	connected bool
}

// demand reports whether a tunnel is wanted, and when the next attempt is due.
func (d *dialer) demand() (wanted bool, due time.Time, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	due = d.lastAttempt.Add(d.gap())
	if start := d.wantedAt.Add(d.holdBack()); start.After(due) {
		due = start
	}
	return !d.wantedAt.IsZero(), due, d.changed
}

// gap needs mu.
func (d *dialer) gap() time.Duration {
	urgent := len(d.waiting) > 0
	noTunnel := carrier.IsNoTunnel(d.failure) && len(d.gateways) == 1
	refused := d.failure != nil && !noTunnel && !carrier.IsCertificateError(d.failure) && !errors.Is(d.failure, carrier.ErrNoAnswer)
	switch {
	case !urgent && noTunnel:
		return noTunnelRedial
	case !urgent:
		return d.backoff
	case d.unanswered > 0 && d.kind == carrier.QUIC:
		return carrier.HandshakeTimeout // QUIC resends by itself, and a gateway cannot tell when it has been given up.
	case d.unanswered > 0:
		return busyRedial
	case refused: // A restart is soon over, and what lasts longer may be overload.
		return min(max(quickRedial, time.Since(d.wantedAt)/8), urgentRedial)
	default:
		return min(d.backoff, urgentRedial)
	}
}

// holdBack returns how long the second carrier leaves to the first. It needs mu.
func (d *dialer) holdBack() time.Duration {
	switch {
	case d.kind == d.kinds[0]:
		return 0
	case d.gatewayIsBusy():
		return busyHeadStart
	default:
		return tlsHeadStart
	}
}

func (d *dialer) run(ctx context.Context) {
	for d.until(ctx, func() bool { return !d.wantedAt.IsZero() }) {
		d.dialWhileWanted(ctx)
	}
}

func (d *dialer) dialWhileWanted(ctx context.Context) {
	dialling, cancel := context.WithCancel(ctx)
	results, underWay := make(chan attempt), 0
	defer func() {
		cancel()
		for range underWay {
			if late := <-results; late.err == nil {
				late.Discard()
			}
		}
	}()
	choice := int(d.goodChoice.Load())
	d.mu.Lock()
	// A gateway that is draining lets each dial in, and then wants none of them.
	if !slices.ContainsFunc(d.tunnels, func(t *outbound) bool { return t.draining }) {
		d.backoff = quickRedial
	}
	d.mu.Unlock()
	d.failure = nil
	for {
		wanted, due, changed := d.demand()
		if !wanted {
			return
		}
		select {
		case <-time.After(time.Until(due)):
			go func(choice int) { results <- d.dialBest(dialling, choice) }(choice)
			choice++
			underWay++
			d.lastAttempt, d.failure = time.Now(), nil
			d.backoff = min(max(2*d.backoff, firstRedial), lastRedial)
		case result := <-results:
			underWay--
			result.dialled = time.Now()
			if result.err == nil {
				d.install(ctx, &result.outbound)
			} else if ctx.Err() == nil {
				d.failure = result.err
				d.noteFailure(result)
			}
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// dialBest is dial, but gives up a QUIC tunnel for a TLS one if it can. After an
// outage QUIC wins the race, having fewer round trips, and links stay where they land.
func (d *dialer) dialBest(ctx context.Context, choice int) attempt {
	first := d.dial(ctx, d.kind, choice)
	d.mu.Lock()
	// A link that is looking for its gateway may find it over either carrier.
	searching := len(d.searching) > 0
	hadItsChance := d.unanswered > 0 && time.Since(d.unansweredAt) > busyRedial
	settled := d.kind == d.kinds[0] || d.kind == d.lastKind || searching || hadItsChance
	d.mu.Unlock()
	if first.err != nil || settled {
		return first
	}
	ctx, cancel := resource.WithTimeout(ctx, max(tlsLastChance, 4*first.RoundTrip()))
	defer cancel()
	second := d.dial(ctx, d.kinds[0], choice)
	if second.err != nil {
		return first
	}
	first.Discard()
	return second
}

// dial makes one attempt, to the chosen address.
func (u *uplink) dial(ctx context.Context, kind carrier.Kind, choice int) attempt {
	ctx, cancel := resource.WithTimeout(ctx, carrier.HandshakeTimeout)
	defer cancel()
	gateway := u.gatewayOf(choice)
	a := attempt{outbound: outbound{choice: choice, address: gateway.String()}}
	options := u.options
	options.ServerName = gateway.serverName
	if kind == carrier.QUIC {
		var address netip.AddrPort
		address, a.err = u.resolve(ctx, choice)
		if a.err == nil {
			a.address = address.String()
			a.Outbound, a.err = carrier.DialQUIC(ctx, address, options)
		}
	} else {
		var socket net.Conn
		socket, a.err = u.dialTCP(ctx, choice)
		if a.err == nil {
			a.address, a.connected = socket.RemoteAddr().String(), true
			u.update(func() { u.unanswered++ })
			a.Outbound, a.err = carrier.DialTLS(ctx, u.wrap(socket), options)
			u.update(func() { u.unanswered-- })
		}
	}
	ranOut := ctx.Err() != nil && errors.Is(a.err, context.Cause(ctx))
	if ranOut || errors.Is(a.err, context.Canceled) {
		a.err = noAnswer(kind)
	}
	return a
}

// install puts a new tunnel to use, and sees it to its end.
func (d *dialer) install(ctx context.Context, t *outbound) {
	d.update(func() {
		if len(d.tunnels) == 0 && len(d.waiting) == 0 {
			d.goodChoice.Store(int64(t.choice))
		}
		d.tunnels = append(d.tunnels, t)
		d.lastKind = t.Kind
		clear(d.failures)
	})
	d.running.Go(func() {
		d.opened()
		d.log.Info("tunnel opened", "address", t.address, "transport", t.Kind)
		defer context.AfterFunc(ctx, t.Shutdown)()
		t.Wait()
		d.update(func() { d.tunnels = slices.DeleteFunc(d.tunnels, func(other *outbound) bool { return other == t }) })
		d.log.Info("tunnel closed", "address", t.address, "transport", t.Kind, "detail", carrier.Describe(t.Err()))
	})
}

// noteFailure warns once for each outage, and again if it turns out to be about certificates.
func (d *dialer) noteFailure(a attempt) {
	key := attemptKey{d.kind, d.gatewayOf(a.choice)}
	var previous error
	d.update(func() { previous, d.failures[key] = d.failures[key].err, a })
	level := slog.LevelDebug
	switch {
	case carrier.IsCertificateError(a.err) && !carrier.IsCertificateError(previous):
		level = slog.LevelError
	case previous == nil:
		level = slog.LevelWarn
	}
	d.log.Log(context.Background(), level, "tunnel cannot be opened",
		"address", a.address, "transport", d.kind, "detail", carrier.Describe(a.err))
}
