package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

// route is the handler of one relay route, as one configuration describes it.
type route struct {
	host     string
	registry *registry
	rules    *nodeRules
	server   certs.Credentials
	backend  backend
}

func newRoute(host string, cfg config.Relay, store *certs.Store, registry *registry) (r *route, err error) {
	if cfg.ClientCA == "" && !cfg.AllowUnauthenticated {
		return nil, errors.New("it needs client_ca, or else allow_unauthenticated: true")
	}
	r = &route{host: host, registry: registry}
	if r.rules, err = newNodeRules(cfg); err != nil {
		return nil, err
	}
	if r.server, err = store.Credentials(cfg.Cert, cfg.Key, cfg.ClientCA); err != nil {
		return nil, err
	}
	if err := r.backend.configure(cfg, store); err != nil {
		return nil, fmt.Errorf("backend: %w", err)
	}
	return r, nil
}

// ServeConn implements [proxy.Handler].
func (r *route) ServeConn(ctx context.Context, conn *proxy.Conn) error {
	var (
		s       *session
		first   *resource.Handshake
		err     error
		opening sync.WaitGroup
	)
	if !conn.Plaintext() {
		if first, err = resource.Handshakes().Accept(ctx, conn.Info().Peer.Addr()); err != nil {
			return cmp.Or(overloaded(err), peerRole.lost(err))
		}
		defer first.End()
	}
	// Handshakes need a deep stack, which this long-lived goroutine would keep.
	opening.Go(func() {
		defer proxy.Contain(conn.Logger(), func(bug error) { err = bug })
		s, err = r.open(ctx, conn, first)
	})
	opening.Wait()
	if err != nil {
		return err
	}
	return s.run(ctx)
}

// overloaded returns the reason to log if err is the handshake queue's refusal.
func overloaded(err error) *proxy.CloseError {
	if errors.Is(err, resource.ErrFull) || errors.Is(err, resource.ErrEvicted) {
		return &proxy.CloseError{Reason: proxy.ReasonOverLimit, Detail: err.Error()}
	}
	return nil
}
