package proxy

import (
	"cmp"

	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// sockets is the descriptor budget, less what a tunnel has in use.
func (s *Server) sockets() limit.Budget {
	if gateway := s.tunnels.gateway.Load(); gateway != nil {
		return s.descriptors.Beside((*gateway).Sockets())
	}
	return s.descriptors
}

// applyLimits puts limits in force. It comes before their table is stored.
func (s *Server) applyLimits(limits Limits) {
	total := min(cmp.Or(limits.MaxConnections, s.descriptors.Connections), s.descriptors.Connections)
	if limits.MaxConnections > total && limits.MaxConnections != s.table.Load().limits.MaxConnections {
		s.log.Warn("max_connections does not fit the limit on open files, so a lower one applies",
			"max_connections", limits.MaxConnections, "applied", total,
			"fix", "raise the hard limit on open files (ulimit -n, LimitNOFILE) to over twice max_connections")
	}
	s.gate.SetRules(limit.Rules{
		Total: total, PerSource: limits.MaxConnectionsPerSource, NewPerSource: limits.NewConnectionsPerSource,
		Fits: func() int { return s.sockets().Connections },
	})
}
