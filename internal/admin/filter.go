package admin

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/nodes"
	"github.com/meshgate/meshgate/proxy"
)

const maxFilterBytes = 512

// flapping is no state of its own, but is asked for like one.
const flapping = "flapping"

// states has those of a connection, and then those of a node.
var states = []string{"hello", "dialing", "held", "open", "connected", "absent", "failing", "unknown", flapping}

var activities = []string{activity.Idle, activity.Job, activity.Transfer}

// Filter narrows the connections and refusals of a [Status] to those that meet
// every field that is set. Route narrows the routes too. Case never matters.
type Filter struct {
	// Route is a route's host.
	Route string `json:"route,omitempty"`
	// SNI and Node are names, or patterns such as exec-*. Node also finds a tunnel's
	// site, and the name that the configuration gives to an address.
	SNI  string `json:"sni,omitempty"`
	Node string `json:"node,omitempty"`
	// Peer and BackendLocal are an IP address, a CIDR range, or address:port.
	Peer         string `json:"peer,omitempty"`
	BackendLocal string `json:"backend_local,omitempty"`
	// Backend is written as in a route.
	Backend  string `json:"backend,omitempty"`
	State    string `json:"state,omitempty"`
	Activity string `json:"activity,omitempty"`
	// Search is text to find in any name, address or reason.
	Search string `json:"search,omitempty"`
	// Limit is the most connections to list, oldest first. Zero lists all.
	Limit int `json:"limit,omitempty"`

	// Only the status page sets these.
	terms        string
	troubleFirst bool
}

// TroubleFirst returns f with a limit that keeps trouble, and not the oldest.
func (f Filter) TroubleFirst(limit int) Filter {
	f.Limit, f.troubleFirst = limit, true
	return f
}

// Validate reports a field that cannot be used. The error starts with the name
// of the field's flag.
func (f Filter) Validate() error {
	_, err := f.compile()
	return err
}

// matcher is a parsed Filter.
type matcher struct {
	route, sni, backend, state, activity string
	peer, backendLocal                   addressRange
	// node is nil unless it is set. It looks only at names, and the terms at every text.
	node  *term
	terms []*term
}

func (f Filter) compile() (*matcher, error) {
	if f.Limit < 0 {
		return nil, errors.New("limit: it cannot be negative")
	}
	m := &matcher{terms: parseTerms(f.terms)}
	var search *term
	err := errors.Join(
		parseField(&m.route, "route", f.Route, proxy.ParseHost),
		parseField(&m.sni, "sni", foldName(f.SNI), checkPattern),
		parseField(&m.node, "node", f.Node, patternTerm),
		parseField(&m.peer, "peer", f.Peer, parseAddressRange),
		parseField(&m.backendLocal, "backend-local", f.BackendLocal, parseAddressRange),
		parseField(&m.backend, "backend", f.Backend, proxy.ParseBackend),
		parseField(&m.state, "state", f.State, oneOf(states)),
		parseField(&m.activity, "activity", f.Activity, oneOf(activities)),
		parseField(&search, "search", f.Search, textTerm),
	)
	if search != nil {
		m.terms = append(m.terms, search)
	}
	return m, err
}

// learnNames lets a configured name find the connections that come from its address.
func (m *matcher) learnNames(list nodes.List) {
	for _, t := range append(m.terms, m.node) {
		if t != nil {
			t.from = list.From(t.finds)
		}
	}
}

func parseField[T any](into *T, name, text string, parse func(string) (T, error)) (err error) {
	if text == "" {
		return nil
	}
	if len(text) > maxFilterBytes {
		return fmt.Errorf("%s: it is longer than %d bytes", name, maxFilterBytes)
	}
	*into, err = parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func checkPattern(pattern string) (string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return "", fmt.Errorf(`%q is not a valid pattern; put \ before a literal [ or \`, pattern)
	}
	return pattern, nil
}

func oneOf(words []string) func(string) (string, error) {
	return func(word string) (string, error) {
		if !slices.Contains(words, strings.ToLower(word)) {
			return "", fmt.Errorf("%q is not one of %s", word, strings.Join(words, ", "))
		}
		return strings.ToLower(word), nil
	}
}

// matches also searches the texts in more, such as a refusal's reason.
func (m *matcher) matches(conn *proxy.ConnInfo, more ...string) bool {
	fields := (m.route == "" || m.route == conn.Route) &&
		(m.backend == "" || m.backend == conn.Backend) &&
		(m.state == "" || m.state == conn.State) &&
		(m.activity == "" || m.activity == conn.Activity) &&
		(m.sni == "" || matchesPattern(m.sni, foldName(conn.SNI))) &&
		(m.node == nil || m.node.matches(conn.Peer, conn.Node, conn.Site) || m.node.names(conn)) &&
		m.peer.contains(conn.Peer) && m.backendLocal.contains(conn.BackendLocal)
	if !fields || m.terms == nil {
		return fields
	}
	texts := append(more, addressText(conn.Peer), conn.SNI, conn.Node, conn.Site, conn.Route, conn.Backend, addressText(conn.BackendLocal))
	return !slices.ContainsFunc(m.terms, func(t *term) bool { return !t.matches(conn.Peer, texts...) && !t.names(conn) })
}

// Nodes narrows a list of nodes.
func (f Filter) Nodes(list nodes.List) (nodes.List, error) {
	wanted, err := f.compile()
	if err != nil {
		return list, err
	}
	return list.Narrow(wanted.matchesNode, f.Limit), nil
}

// matchesNode is false for a filter on what only a connection has.
func (m *matcher) matchesNode(node *nodes.Node) bool {
	address, _ := netip.ParseAddr(node.Address)
	peer := netip.AddrPortFrom(address, m.peer.port)
	return m.sni == "" && m.backend == "" && !m.backendLocal.prefix.IsValid() &&
		(m.route == "" || m.route == node.Route) &&
		(m.state == "" || m.state == string(node.State) || m.state == flapping && node.Flapping) &&
		(m.activity == "" || m.activity == node.Activity) &&
		(m.node == nil || m.node.matches(peer, node.Name, node.Claims)) &&
		m.peer.contains(peer) &&
		!slices.ContainsFunc(m.terms, func(t *term) bool {
			return !t.matches(peer, node.Name, node.Address, node.Claims, node.Route, node.LastReason, string(node.LastCause))
		})
}

func foldName(name string) string {
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

func matchesPattern(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return name != "" && (matched || pattern == name)
}

// addressRange holds every address while it is the zero value.
type addressRange struct {
	prefix netip.Prefix
	port   uint16
}

func parseAddressRange(text string) (addressRange, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return addressRange{prefix: prefix}, nil
	}
	address, err := netip.ParseAddrPort(text)
	if err != nil {
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return addressRange{}, fmt.Errorf("%q is not an IP address, a CIDR range or address:port", text)
		}
		address = netip.AddrPortFrom(ip, 0)
	}
	ip := address.Addr().Unmap()
	return addressRange{prefix: netip.PrefixFrom(ip, ip.BitLen()), port: address.Port()}, nil
}

func (r addressRange) contains(address netip.AddrPort) bool {
	if !r.prefix.IsValid() {
		return true
	}
	return r.prefix.Contains(address.Addr().Unmap().WithZone("")) && (r.port == 0 || r.port == address.Port())
}

func addressText(address netip.AddrPort) string {
	if !address.IsValid() {
		return ""
	}
	return address.String()
}
