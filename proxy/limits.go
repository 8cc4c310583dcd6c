package proxy

import (
	"cmp"
	"sync"

	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// appliedLimits serialises changes of the gate's rules.
type appliedLimits struct {
	mu sync.Mutex
	// wanted is the max_connections that they follow.
	wanted int
}

// sockets is the descriptor budget, as it is with or without a tunnel.
func (s *Server) sockets() limit.Budget {
	if s.tunnels.gateway.Load() != nil {
		return s.descriptors.WithTunnel()
	}
	return s.descriptors
}

// applyLimits follows a change of the configuration or of the tunnel.
func (s *Server) applyLimits() {
	s.applied.mu.Lock()
	defer s.applied.mu.Unlock()
	limits, fits := s.table.Load().limits, s.sockets().Connections
	total := min(cmp.Or(limits.MaxConnections, fits), fits)
	_, before := s.gate.Usage()
	if limits.MaxConnections > total && (total != before || limits.MaxConnections != s.applied.wanted) {
		s.log.Warn("max_connections does not fit the limit on open files, so a lower one applies",
			"max_connections", limits.MaxConnections, "applied", total,
			"fix", "raise the hard limit on open files (ulimit -n, LimitNOFILE) to over twice max_connections, or five times with a tunnel")
	}
	s.applied.wanted = limits.MaxConnections
	s.gate.SetRules(limit.Rules{Total: total, PerSource: limits.MaxConnectionsPerSource, NewPerSource: limits.NewConnectionsPerSource})
}
