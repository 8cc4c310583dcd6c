package relay

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/proxy"
)

// nodeRules says who may use a route.
type nodeRules struct {
	allow, deny     []string
	unauthenticated bool
}

func newNodeRules(cfg config.Relay) (*nodeRules, error) {
	for _, pattern := range slices.Concat(cfg.AllowNodes, cfg.DenyNodes) {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("node pattern %q: %w", pattern, err)
		}
	}
	return &nodeRules{allow: cfg.AllowNodes, deny: cfg.DenyNodes, unauthenticated: cfg.AllowUnauthenticated}, nil
}

// check returns nil if the peer is, or may yet turn out to be, an allowed node.
func (r *nodeRules) check(who identity) *ending {
	if !who.verified && !r.unauthenticated {
		return refusal(proxy.ReasonBadCertificate, ws.StatusPolicyViolation, "the route requires a client certificate")
	}
	var denial *ending
	for _, node := range who.candidates() {
		switch {
		case matchesAny(r.deny, node):
			denial = refusal(proxy.ReasonNodeDenied, ws.StatusPolicyViolation, "node %q matches deny_nodes", node)
		case len(r.allow) > 0 && !matchesAny(r.allow, node):
			denial = refusal(proxy.ReasonNodeDenied, ws.StatusPolicyViolation, "node %q is not in allow_nodes", node)
		default:
			return nil
		}
	}
	return denial
}

func (r *nodeRules) namesNodes() bool { return len(r.allow)+len(r.deny) > 0 }

func matchesAny(patterns []string, node string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(hideSlashes(pattern), hideSlashes(node)) // newNodeRules has checked the syntax.
		return matched
	})
}

// hideSlashes lets "*" match a slash, or a node could slip past deny_nodes with one.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
