package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Attempts to dial overlap, so that neither a lost packet nor a dead address
// among the gateway's makes the site wait for a timeout.
const (
	// quickRedial follows a failure while a link or a peer is waiting, and is the least gap.
	quickRedial = 150 * time.Millisecond
	// Otherwise the gap doubles from firstRedial, to one of the other two.
	firstRedial, urgentRedial, lastRedial = 400 * time.Millisecond, time.Second, 4 * time.Second
	// noTunnelRedial spares the hop, which logs each attempt that is routed to it.
	noTunnelRedial = time.Minute
	// tlsHeadStart is how long QUIC holds back for TLS, which is the faster on a lossy path.
	tlsHeadStart = 300 * time.Millisecond
	// tlsLastChance is the least time that TLS gets once QUIC has shown that the gateway is there.
	tlsLastChance = time.Second
)

func noAnswer(kind carrier.Kind) error {
	return fmt.Errorf("%w over %s", carrier.ErrNoAnswer, map[carrier.Kind]string{carrier.QUIC: "UDP", carrier.TLS: "TCP"}[kind])
}

// dialer opens tunnels of one kind whenever the uplink wants one.
type dialer struct {
	*uplink
	kind carrier.Kind
	// running holds the tunnels' goroutines.
	running     *sync.WaitGroup
	lastAttempt time.Time
}

type attempt struct {
	turn    int
	address string
	tunnel  *carrier.Outbound
	err     error
}

// demand also says how long this carrier should still hold back.
func (d *dialer) demand() (wanted, urgent bool, holdBack time.Duration, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.kind != d.kinds[0] {
		holdBack = tlsHeadStart - time.Since(d.wantedAt)
	}
	return !d.wantedAt.IsZero(), d.waiting > 0, holdBack, d.changed
}

func (d *dialer) run(ctx context.Context) {
	for ctx.Err() == nil {
		if wanted, _, _, changed := d.demand(); wanted {
			d.dialWhileWanted(ctx)
		} else {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (d *dialer) dialWhileWanted(ctx context.Context) {
	dialling, cancel := context.WithCancel(ctx)
	results, underWay := make(chan attempt), 0
	defer func() {
		cancel()
		for range underWay {
			if late := <-results; late.err == nil {
				late.tunnel.Discard()
			}
		}
	}()
	d.mu.Lock()
	turn := d.goodTurn
	d.mu.Unlock()
	// The gap after an attempt depends on whether anything is waiting.
	calmGap, urgentGap, backoff := quickRedial, quickRedial, firstRedial
	for {
		wanted, urgent, holdBack, changed := d.demand()
		if !wanted {
			return
		}
		gap := calmGap
		if urgent {
			gap = urgentGap
		}
		select {
		case <-time.After(max(holdBack, time.Until(d.lastAttempt.Add(gap)))):
			go func(turn int) { results <- d.dialBest(dialling, turn) }(turn)
			turn, underWay, d.lastAttempt = turn+1, underWay+1, time.Now()
			calmGap, urgentGap, backoff = backoff, min(backoff, urgentRedial), min(2*backoff, lastRedial)
		case result := <-results:
			underWay--
			switch {
			case result.err == nil:
				d.install(ctx, result)
			case ctx.Err() != nil:
			case carrier.IsNoTunnel(result.err) && len(d.network.gateways) == 1:
				calmGap = noTunnelRedial
				d.noteFailure(result)
			case carrier.IsCertificateError(result.err), errors.Is(result.err, carrier.ErrNoAnswer):
				d.noteFailure(result)
			default:
				urgentGap = quickRedial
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
func (d *dialer) dialBest(ctx context.Context, turn int) attempt {
	first := d.dial(ctx, d.kind, turn)
	d.mu.Lock()
	// A link that is looking for its gateway may find it over either carrier.
	settled := d.kind == d.kinds[0] || d.kind == d.lastKind || d.searching > 0
	d.mu.Unlock()
	if first.err != nil || settled {
		return first
	}
	ctx, cancel := resource.WithTimeout(ctx, max(tlsLastChance, 4*first.tunnel.RoundTrip()))
	defer cancel()
	second := d.dial(ctx, d.kinds[0], turn)
	if second.err != nil {
		return first
	}
	first.tunnel.Discard()
	return second
}

// dial makes one attempt, to the address whose turn it is.
func (u *uplink) dial(ctx context.Context, kind carrier.Kind, turn int) attempt {
	ctx, cancel := resource.WithTimeout(ctx, carrier.HandshakeTimeout)
	defer cancel()
	gateway := u.network.gateways[u.network.gatewayOf(turn)]
	a := attempt{turn: turn, address: gateway.String()}
	options := u.options
	options.ServerName = gateway.serverName
	if kind == carrier.QUIC {
		var address netip.AddrPort
		address, a.err = u.network.resolve(ctx, turn)
		if a.err == nil {
			a.address = address.String()
			a.tunnel, a.err = carrier.DialQUIC(ctx, address, options)
		}
	} else {
		var socket net.Conn
		socket, a.err = u.network.dialTCP(ctx, turn)
		if a.err == nil {
			a.address = socket.RemoteAddr().String()
			a.tunnel, a.err = carrier.DialTLS(ctx, u.wrap(socket), options)
		}
	}
	ranOut := ctx.Err() != nil && errors.Is(a.err, context.Cause(ctx))
	if ranOut || errors.Is(a.err, context.Canceled) {
		a.err = noAnswer(kind)
	}
	return a
}

func (d *dialer) install(ctx context.Context, a attempt) {
	t := &outbound{Outbound: a.tunnel, turn: a.turn, address: a.address, opened: time.Now()}
	d.update(func() {
		if len(d.tunnels) == 0 && d.waiting == 0 {
			d.goodTurn = a.turn
		}
		d.tunnels = append(d.tunnels, t)
		d.lastKind = t.Kind()
		clear(d.failures)
	})
	d.running.Go(func() { d.keep(ctx, t) })
}

// noteFailure warns once for each outage, and again if it turns out to be about certificates.
func (d *dialer) noteFailure(a attempt) {
	key := attemptKey{d.kind, d.network.gatewayOf(a.turn)}
	var previous error
	d.update(func() { previous, d.failures[key] = d.failures[key].err, failure{a.err, time.Now()} })
	level := slog.LevelDebug
	switch {
	case carrier.IsCertificateError(a.err) && !carrier.IsCertificateError(previous):
		level = slog.LevelError
	case previous == nil:
		level = slog.LevelWarn
	}
	d.log.Log(context.Background(), level, "tunnel cannot be opened", "address", a.address, "transport", d.kind, "detail", carrier.Describe(a.err))
}
