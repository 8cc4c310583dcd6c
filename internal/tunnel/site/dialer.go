package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	// quicHeadStart is how long TLS holds back for QUIC.
	quicHeadStart = 300 * time.Millisecond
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

// wanted needs mu. The best carrier is dialled until it is up, and the other only while nothing is.
func (d *dialer) wanted() bool {
	return d.searching > 0 || d.best(func(t *outbound) bool { return takesNewLinks(t) && (t.Kind() == d.kind || d.kind != d.kinds[0]) }) == nil
}

// demand also says how long this carrier should still hold back.
func (d *dialer) demand() (wanted, urgent bool, holdBack time.Duration, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch wanted = d.wanted(); {
	case d.kind == carrier.QUIC && !wanted:
		d.quicWantedAt = time.Time{}
	case d.kind == carrier.QUIC && d.quicWantedAt.IsZero():
		d.quicWantedAt = time.Now()
	case d.kind != d.kinds[0] && d.quicWantedAt.IsZero():
		holdBack = quicHeadStart
	case d.kind != d.kinds[0]:
		holdBack = quicHeadStart - time.Since(d.quicWantedAt)
	}
	return wanted, d.waiting > 0, holdBack, d.changed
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
			go func(turn int) { results <- d.dial(dialling, turn) }(turn)
			turn, underWay, d.lastAttempt = turn+1, underWay+1, time.Now()
			calmGap, urgentGap, backoff = backoff, min(backoff, urgentRedial), min(2*backoff, lastRedial)
		case result := <-results:
			switch underWay--; {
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

func (d *dialer) dial(ctx context.Context, turn int) (a attempt) {
	ctx, cancel := resource.WithTimeout(ctx, carrier.HandshakeTimeout)
	defer cancel()
	a.turn, a.address = turn, d.network.gateways[d.network.gatewayOf(turn)].String()
	options := d.options
	options.ServerName = d.network.gateways[d.network.gatewayOf(turn)].serverName
	if d.kind == carrier.QUIC {
		address, err := d.network.resolve(ctx, turn)
		if a.err = err; err == nil {
			a.address = address.String()
			a.tunnel, a.err = carrier.DialQUIC(ctx, address, options)
		}
	} else {
		socket, err := d.network.dialTCP(ctx, turn)
		if a.err = err; err == nil {
			a.address = socket.RemoteAddr().String()
			a.tunnel, a.err = carrier.DialTLS(ctx, d.wrap(socket), options)
		}
	}
	if a.err != nil && ctx.Err() != nil && errors.Is(a.err, context.Cause(ctx)) || errors.Is(a.err, context.Canceled) {
		a.err = noAnswer(d.kind)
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
		for key := range d.failures {
			if key.kind == d.kind || d.kind == d.kinds[0] {
				delete(d.failures, key)
			}
		}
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
