package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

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

// close lets go of a way that will carry nothing.
func (w way) close() {
	if w.link == nil {
		w.conn.Close()
		return
	}
	w.link.Close()
	w.link.CutAfter(closeGrace, net.ErrClosed)
	w.link.Wait()
}

// reachGateway finds a way for a new peer, as the transport allows.
func (s *Site) reachGateway(ctx context.Context) (way, error) {
	ctx, cancel := resource.WithTimeout(ctx, s.hold)
	defer cancel()
	switch s.options.Transport {
	case transportTCP:
		conn, err := s.uplink.dialPassthrough(ctx)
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
	l := tunnel.NewLink(resume.NewID(), s.links)
	defer func() {
		if w.link == nil {
			l.Abort(net.ErrClosed)
			l.Wait()
		}
	}()
	defer u.mark(u.waiting, l, false)
	var refusal error
	for ctx.Err() == nil {
		t, changed := u.pick(takesNewLinks)
		if t == nil {
			if err := u.untrusted(); err != nil {
				return way{}, err
			}
			u.mark(u.waiting, l, true)
			await(ctx, changed, nil)
			continue
		}
		refusal = u.ask(ctx, t, l)
		switch {
		case refusal == nil:
			return way{link: l, tunnel: t}, nil
		case errors.Is(refusal, resume.Full), errors.Is(refusal, tunnel.ErrTooManyStreams):
			return way{}, fmt.Errorf("the gateway has no room, or %w", tunnel.ErrTooManyStreams)
		}
		resource.Sleep(ctx, askAgain)
	}
	if errors.As(refusal, new(resume.Answer)) {
		return way{}, refusal
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return way{}, errors.New(u.whyDown(u.gateways...))
}

// dialPassthrough tries one address after another until one answers or ctx ends.
// Two attempts may overlap, so that a dead address delays little. A peer has no descriptors for more.
func (n *network) dialPassthrough(ctx context.Context) (conn net.Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var mu sync.Mutex // It guards the results.
	var dials errgroup.Group
	dials.SetLimit(2)
	err = noAnswer(carrier.TLS)
	for choice := 0; ctx.Err() == nil; choice++ {
		dials.Go(func() error {
			// Later attempts get longer, in case it is the path that is slow.
			attempt, stop := resource.WithTimeout(ctx, time.Duration(choice+2)*time.Second)
			defer stop()
			opened, failure := n.dialTCP(attempt, choice)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case ctx.Err() != nil && failure == nil:
				opened.Close()
			case ctx.Err() != nil, attempt.Err() != nil && failure != nil: // That would say less than the failure before it.
			case failure == nil || failure == errLoop: //nolint:errorlint // Wrapped, it has a cause that may pass.
				conn, err = opened, failure
				cancel()
			default:
				err = failure
			}
			return nil
		})
		resource.Sleep(ctx, tcpRetry)
	}
	_ = dials.Wait() // None returns an error.
	return conn, err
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
		resource.Sleep(racing, askAgain/2)
		noTunnel = s.uplink.foundNoTunnel(arrived.Add(-urgentRedial))
	}
	var tcp net.Conn
	tcpErr := racing.Err()
	if tcpErr == nil {
		tcp, tcpErr = s.uplink.dialPassthrough(racing)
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
	s.server.Record().Warn("falling back to TCP passthrough, which cannot resume", "no_tunnel", slog.String("detail", tunnelErr.Error()))
	return way{conn: tcp}, nil
}
