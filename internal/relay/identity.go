package relay

import (
	"path"
	"slices"
	"strings"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/proxy"
)

// maxNodeID bounds a claim, which goes into logs and through the node rules.
const maxNodeID = 1024

// identity is what the relay knows of who a peer is.
type identity struct {
	// verified is true if a certificate from client_ca gave the certified IDs.
	verified  bool
	certified []string
	// claimed is true once a route update has named the node.
	claimed bool
	node    string
}

// afterMessage returns the identity that the peer has once it has sent message.
//
// It follows the hop, which passes over everything up to the first route update
// that parses, takes that one's ForwardingNode, and drops the link if a later
// one names another. The relay checks the later ones too, so that it holds even
// for a hop that could not parse the first.
func (id identity) afterMessage(message []byte) (identity, error) {
	if id.claimed {
		if sender, ok := receptor.Sender(message); ok && sender != id.node {
			return id, mismatch("node %q went on to claim to be %.100q", id.node, sender)
		}
		return id, nil
	}
	update, err := receptor.ParseRouteUpdate(message)
	switch node := update.ForwardingNode; {
	case err != nil:
		return id, nil
	case len(node) > maxNodeID:
		return id, mismatch("the claimed node ID is longer than %d bytes", maxNodeID)
	case id.verified && !slices.Contains(id.certified, node):
		return id, mismatch("claimed to be node %.100q with a certificate for %.100q", node, id.certified)
	default:
		id.claimed, id.node = true, node
		return id, nil
	}
}

func mismatch(format string, args ...any) *ending {
	return refusal(proxy.ReasonNodeMismatch, ws.StatusPolicyViolation, format, args...)
}

// nodeRules says who may use a route.
type nodeRules struct {
	allow, deny     []string
	unauthenticated bool
}

// check returns nil if the peer is, or may yet turn out to be, an allowed node.
func (r *nodeRules) check(who identity) *ending {
	if !who.verified && !r.unauthenticated {
		return refusal(proxy.ReasonBadCertificate, ws.StatusPolicyViolation, "the route requires a client certificate")
	}
	candidates := who.certified
	if who.claimed {
		candidates = []string{who.node}
	}
	var denial *ending
	for _, node := range candidates {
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
		matched, _ := path.Match(hideSlashes(pattern), hideSlashes(node)) // Package config has checked the syntax.
		return matched
	})
}

// hideSlashes lets "*" match a slash, or a node could slip past deny_nodes with one.
func hideSlashes(text string) string { return strings.ReplaceAll(text, "/", "\x00") }
