package daemon

import (
	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/relay"
	"github.com/meshgate/meshgate/proxy"
)

// relays remembers the handlers in force, which a change in the cluster reuses.
type relays struct {
	relay    *relay.Relay
	handlers map[string]proxy.Handler
}

func newRelays(store *certs.Store) relays {
	return relays{relay: relay.New(store)}
}

// prepare loads the certificates and changes nothing until commit.
func (r *relays) prepare(routes map[string]config.Relay) (handlers map[string]proxy.Handler, commit func(), err error) {
	handlers, commitRules, err := r.relay.Prepare(routes)
	return handlers, func() {
		r.handlers = handlers
		commitRules()
	}, err
}
