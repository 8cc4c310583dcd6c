package site

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/internal/tunnel/carrier"
)

// Attempts to dial overlap, so that neither a lost packet nor a dead address
// among the gateway's makes the site wait for a timeout.
const (
	firstRedial = 400 * time.Millisecond
	lastRedial  = 4 * time.Second
)

// uplink keeps one tunnel to the gateway ready for new connections.
type uplink struct {
	host        string
	port        uint16
	serverName  string
	credentials *carrier.Credentials
	lookup      func(ctx context.Context, network, host string) ([]netip.Addr, error)
	log         *slog.Logger
	opened      func()
	quota       carrier.Quota
	buffers     carrier.BufferCheck
	// wake tells run to look at the current tunnel, and not to wait long to dial.
	wake chan struct{}

	mu      sync.Mutex
	current *carrier.Outbound
	// failure is why the newest attempt failed, until one succeeds.
	failure error
	// changed is closed and replaced when the fields above, or usable, change.
	changed chan struct{}
}

func newUplink(host string, port uint16, serverName string, c *carrier.Credentials, log *slog.Logger) *uplink {
	return &uplink{
		host: host, port: port, serverName: serverName, credentials: c, log: log,
		lookup:  net.DefaultResolver.LookupNetIP,
		wake:    make(chan struct{}, 1),
		changed: make(chan struct{}),
	}
}

// state returns the tunnel for new connections, which is nil if none is usable.
func (u *uplink) state() (t *carrier.Outbound, changed <-chan struct{}, failure error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.current != nil && u.current.Usable() {
		t = u.current
	}
	return t, u.changed, u.failure
}

func (u *uplink) isUp() bool {
	t, _, _ := u.state()
	return t != nil
}

func (u *uplink) announce() {
	u.mu.Lock()
	defer u.mu.Unlock()
	close(u.changed)
	u.changed = make(chan struct{})
}

func (u *uplink) onTunnelChange() {
	u.announce()
	tunnel.Signal(u.wake)
}

// openStream waits for a tunnel until ctx ends. It gives up at once on what
// waiting cannot mend: a certificate that is not trusted, or a full tunnel.
func (u *uplink) openStream(ctx context.Context) (*carrier.Stream, error) {
	for hurried := false; ; {
		t, changed, failure := u.state()
		switch {
		case t != nil:
			// A tunnel that came up during the wait needs no more proof.
			if !hurried && !confirmUnless(ctx, t, changed) {
				break
			}
			s, err := t.OpenStream()
			if err == nil || errors.Is(err, carrier.ErrTooManyStreams) {
				return s, err
			}
		case carrier.IsCertificateError(failure):
			return nil, failure
		case !hurried:
			hurried = true
			tunnel.Signal(u.wake)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			if failure == nil {
				failure = carrier.ErrNoAnswer
			}
			return nil, failure
		}
	}
}

// confirmUnless stops waiting for t once something has changed, such as t's replacement.
func confirmUnless(ctx context.Context, t *carrier.Outbound, changed <-chan struct{}) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	err := t.Confirm(ctx)
	// Behind a long queue the answer is late, but other packets keep arriving.
	return err == nil || errors.Is(err, context.DeadlineExceeded) && t.IsReceiving()
}

// run dials whenever there is no usable tunnel. When ctx ends it closes them all.
func (u *uplink) run(ctx context.Context) {
	var tunnels sync.WaitGroup
	defer tunnels.Wait()
	var notBefore time.Time
	for ctx.Err() == nil {
		if u.isUp() {
			select {
			case <-u.wake:
			case <-ctx.Done():
			}
			continue
		}
		t := u.dialUntilUp(ctx, notBefore)
		if t == nil {
			continue
		}
		notBefore = time.Now().Add(firstRedial) // In case each tunnel closes at once.
		u.install(t)
		tunnels.Go(func() { u.follow(ctx, t) })
	}
}

type attempt struct {
	// gateway is the address that was tried, unless the look-up failed.
	gateway netip.AddrPort
	tunnel  *carrier.Outbound
	err     error
}

// dialUntilUp returns a new tunnel, or nil if the old one has come back or ctx has ended.
func (u *uplink) dialUntilUp(ctx context.Context, notBefore time.Time) *carrier.Outbound {
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan attempt)
	started, finished := 0, 0
	defer func() {
		cancel()
		for range started - finished {
			if late := <-results; late.err == nil {
				late.tunnel.Discard()
			}
		}
	}()
	timer := time.NewTimer(time.Until(notBefore))
	defer timer.Stop()
	for delay := firstRedial; !u.isUp(); {
		select {
		case <-timer.C:
			go func(turn int) { results <- u.dial(ctx, turn) }(started)
			started++
			notBefore = time.Now().Add(firstRedial)
			timer.Reset(delay)
			delay = min(2*delay, lastRedial)
		case <-u.wake:
			delay = firstRedial
			timer.Reset(time.Until(notBefore))
		case result := <-results:
			finished++
			if result.err == nil {
				return result.tunnel
			}
			if ctx.Err() == nil {
				u.recordFailure(result.gateway, result.err)
			}
		case <-ctx.Done():
			return nil
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.failure = nil
	return nil
}

// dial looks the gateway up anew, since its name may have moved, and tries the
// address whose turn it is.
func (u *uplink) dial(ctx context.Context, turn int) attempt {
	addresses, err := u.lookup(ctx, "ip", u.host)
	if err != nil {
		return attempt{err: err}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, carrier.HandshakeTimeout, carrier.ErrNoAnswer)
	defer cancel()
	gateway := netip.AddrPortFrom(addresses[turn%len(addresses)].Unmap(), u.port)
	t, err := carrier.Dial(ctx, gateway, u.credentials.SiteTLS(u.serverName), &u.quota, u.onTunnelChange)
	return attempt{gateway, t, err}
}

// recordFailure warns once for each outage, and again if it turns out to be about certificates.
func (u *uplink) recordFailure(gateway netip.AddrPort, err error) {
	u.mu.Lock()
	previous := u.failure
	u.failure = err
	u.mu.Unlock()
	level := slog.LevelDebug
	switch {
	case carrier.IsCertificateError(err) && !carrier.IsCertificateError(previous):
		level = slog.LevelError
	case previous == nil:
		level = slog.LevelWarn
	}
	u.log.Log(context.Background(), level, "tunnel cannot be opened", "address", gateway, "detail", carrier.Describe(err))
	u.announce()
}

// install makes t the tunnel for new connections. The one before it keeps the
// connections that it has, in case it comes back.
func (u *uplink) install(t *carrier.Outbound) {
	u.mu.Lock()
	previous := u.current
	u.current, u.failure = t, nil
	u.mu.Unlock()
	if previous != nil {
		previous.Retire()
	}
	u.opened()
	u.log.Info("tunnel opened", "address", t.Remote().String())
	u.buffers.Inspect(t.Socket(), u.log)
	u.announce()
}

// follow sees t to its end.
func (u *uplink) follow(ctx context.Context, t *carrier.Outbound) {
	stop := context.AfterFunc(ctx, func() { t.Shutdown(net.ErrClosed) })
	defer stop()
	t.Wait()
	u.log.Info("tunnel closed", "address", t.Remote().String(), "detail", carrier.Describe(t.Err()))
}
