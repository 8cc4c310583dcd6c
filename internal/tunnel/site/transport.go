package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
	"github.com/meshgate/meshgate/internal/tunnel/resume"
)

const (
	// quicChance is how long QUIC is tried before passthrough is, and how long a
	// tunnel may still win once passthrough has connected without good reason.
	quicChance = 1500 * time.Millisecond
	// fallbackAfter is how long a peer waits while it is unclear whether the far end has a tunnel.
	fallbackAfter = 3500 * time.Millisecond
	// busyFallbackAfter replaces it while a gateway that had one is slow to answer.
	busyFallbackAfter = 8 * time.Second
	// defaultHold is how long a peer is held while the gateway cannot be reached.
	// It outlasts a restart, and spares the peer Receptor's growing backoff.
	defaultHold = 10 * time.Second
	tcpRetry    = 250 * time.Millisecond
)

// way is how one peer reaches the gateway: a resumable link in a tunnel, or else a TCP connection for passthrough.
type way struct {
	link   *tunnel.Link
	tunnel *outbound
	conn   net.Conn
}

func (w way) transport() string {
	if w.tunnel == nil {
		return transportTCP
	}
	return w.tunnel.Kind()
}

// close lets go of a way that will carry nothing.
func (w way) close() {
	if w.link == nil {
		w.conn.Close()
		return
	}
	w.link.Close()
	defer time.AfterFunc(closeGrace, func() { w.link.Cut(net.ErrClosed) }).Stop()
	w.link.Wait()
}

// reachGateway finds a way for a new peer, as the transport allows.
func (s *Site) reachGateway(ctx context.Context) (way, error) {
	ctx, cancel := resource.WithTimeout(ctx, s.hold)
	defer cancel()
	switch s.transport {
	case transportTCP:
		conn, err := s.dialPassthrough(ctx)
		return way{conn: conn}, err
	case transportAuto:
		return s.reachEitherWay(ctx)
	default:
		return s.openTunnelled(ctx)
	}
}

// openTunnelled waits for a tunnel until ctx ends. It gives up at once on what
// waiting cannot mend: a certificate that is not trusted, or a site that is full.
func (s *Site) openTunnelled(ctx context.Context) (w way, err error) {
	u := s.uplink
	// The same link is offered to each tunnel, since one whose answer was lost may have made it.
	l := tunnel.NewLink(resume.NewID(), s.linkOptions())
	defer func() {
		if w.link == nil {
			l.Abort(net.ErrClosed)
			l.Wait()
		}
	}()
	isWaiting := false
	var refusal error
	for {
		t, changed := u.pick(takesNewLinks)
		var again <-chan time.Time
		if t == nil {
			if err := u.untrusted(); err != nil {
				return way{}, err
			}
			if !isWaiting {
				isWaiting = true
				u.add(&u.waiting, 1)
				defer u.add(&u.waiting, -1)
			}
		} else {
			w, refusal = u.openIn(ctx, t, l)
			if refusal == nil || errors.Is(refusal, tunnel.ErrTooManyStreams) {
				return w, refusal
			}
			changed, again = nil, time.After(askAgain)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
			if errors.As(refusal, new(answerError)) {
				return way{}, refusal
			}
			return way{}, u.whyDown()
		}
	}
}

// answerError is a gateway's refusal of a new link.
type answerError struct{ resume.Answer }

func (e answerError) Error() string { return e.String() }

func (u *uplink) openIn(ctx context.Context, t *outbound, l *tunnel.Link) (way, error) {
	answer, err := u.ask(ctx, t, l)
	switch {
	case err != nil:
		return way{}, err
	case answer == resume.Accepted:
		return way{link: l, tunnel: t}, nil
	case answer == resume.Full:
		return way{}, fmt.Errorf("the gateway has no room, or %w", tunnel.ErrTooManyStreams)
	default:
		return way{}, answerError{answer}
	}
}

// dialPassthrough tries one address after another until one answers or ctx ends.
// Two attempts may overlap, so that a dead address delays little. A peer has no descriptors for more.
func (s *Site) dialPassthrough(ctx context.Context) (net.Conn, error) {
	type result struct {
		conn   net.Conn
		err    error
		ranOut bool
	}
	ctx, cancel := context.WithCancel(ctx)
	results, underWay := make(chan result), 0
	defer func() {
		cancel()
		for range underWay {
			if late := <-results; late.err == nil {
				late.conn.Close()
			}
		}
	}()
	next := time.After(0)
	for choice, err := 0, noAnswer(carrier.TLS); ; {
		due := next
		if underWay == 2 {
			due = nil
		}
		select {
		case <-due:
			go func(choice int) {
				// Later attempts get longer, in case it is the path that is slow.
				attempt, cancel := resource.WithTimeout(ctx, time.Duration(choice+2)*time.Second)
				defer cancel()
				conn, err := s.uplink.network.dialTCP(attempt, choice)
				results <- result{conn, err, attempt.Err() != nil}
			}(choice)
			choice++
			underWay++
			next = time.After(tcpRetry)
		case r := <-results:
			underWay--
			if r.err == nil || r.err == errLoop { //nolint:errorlint // Wrapped, it has a cause that may pass.
				return r.conn, r.err
			}
			if !r.ranOut { // That would say less than the failure before it.
				err = r.err
			}
		case <-ctx.Done():
			return nil, err
		}
	}
}

// reachEitherWay prefers a tunnel, because passthrough is for life. It does not
// fall back from a certificate that is not trusted: the site would then run
// unprotected until the day that its connection was cut.
func (s *Site) reachEitherWay(ctx context.Context) (way, error) {
	arrived := time.Now()
	racing, cancel := context.WithCancel(ctx)
	defer cancel()
	var tunnelled way
	var tunnelErr error
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		defer cancel()
		tunnelled, tunnelErr = s.openTunnelled(racing)
	}()

	noTunnel := false
	for racing.Err() == nil && !noTunnel && time.Since(arrived) < s.uplink.patience() {
		select {
		case <-time.After(askAgain / 2):
			noTunnel = s.uplink.foundNoTunnel(arrived.Add(-urgentRedial))
		case <-racing.Done():
		}
	}
	var tcp net.Conn
	tcpErr := racing.Err()
	if tcpErr == nil {
		tcp, tcpErr = s.dialPassthrough(racing)
		if tcpErr == nil && !noTunnel {
			// The whole gateway may have been down, so its tunnel may well be back too.
			defer time.AfterFunc(quicChance, cancel).Stop()
		} else {
			cancel()
		}
	}
	<-finished
	final := tunnelErr == nil || carrier.IsCertificateError(tunnelErr) || errors.Is(tunnelErr, tunnel.ErrTooManyStreams)
	if final || errors.Is(tcpErr, context.Canceled) {
		if tcp != nil {
			tcp.Close()
		}
		return tunnelled, tunnelErr
	}
	if tcpErr != nil {
		return way{}, fmt.Errorf("%w; passthrough: %w", tunnelErr, tcpErr)
	}
	s.record.Warn("falling back to TCP passthrough, which cannot resume", "no_tunnel", slog.String("detail", tunnelErr.Error()))
	return way{conn: tcp}, nil
}
