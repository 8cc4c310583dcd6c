package app

import (
	"errors"
	"log/slog"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

type relays struct{ handlers map[string]proxy.Handler }

func newRelays(*certs.Store, *slog.Logger) relays { return relays{} }

func (*relays) prepare(routes map[string]config.Relay) (handlers map[string]proxy.Handler, commit func(), err error) {
	if len(routes) > 0 {
		return nil, nil, errors.New("this build has no relay")
	}
	return nil, func() {}, nil
}
