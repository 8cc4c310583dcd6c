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
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

// These bound the work that one search makes for each connection.
const maxFilterBytes, maxQueryTerms = 512, 16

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

	// Only the status page sets these. With troubleFirst, the limit keeps trouble and not the oldest.
	terms        string
	troubleFirst bool
}

// parseQuery reads the status page's search. Each word narrows it further:
//
//   - a flag of `meshgate status`, as in node=exec-* or --state held
//   - an address, a range or address:port
//   - a state or an activity
//   - a pattern for any name
//   - any other text, to find in a name, an address or a reason
func parseQuery(query string) (f Filter, err error) {
	words := strings.Fields(query)
	if len(query) > maxFilterBytes || len(words) > maxQueryTerms {
		return f, fmt.Errorf("search: it is longer than %d bytes or %d words", maxFilterBytes, maxQueryTerms)
	}
	fields := map[string]*string{
		"route": &f.Route, "sni": &f.SNI, "node": &f.Node, "peer": &f.Peer, "backend": &f.Backend, "activity": &f.Activity,
		"backend-local": &f.BackendLocal, "backend_local": &f.BackendLocal, "state": &f.State, "search": &f.Search,
	}
	for ; len(words) > 0; words = words[1:] {
		word := words[0]
		flag, dashed := strings.CutPrefix(word, "--")
		name, value, assigned := strings.Cut(flag, "=")
		if dashed && !assigned && len(words) > 1 {
			words = words[1:]
			value = words[0]
			assigned = true
		}
		switch field := fields[strings.ToLower(name)]; {
		case assigned && field != nil:
			*field = strings.Trim(value, `'"`)
		case slices.Contains(states, strings.ToLower(word)):
			f.State = word
		case slices.Contains(activities, strings.ToLower(word)):
			f.Activity = word
		default:
			f.terms += " " + word
		}
	}
	return f, f.Validate()
}

// Validate reports a field that cannot be used. The error starts with the name
// of the field's flag.
func (f Filter) Validate() error {
	_, err := f.compile(nodes.List{})
	return err
}

// Nodes narrows a list of nodes.
func (f Filter) Nodes(list nodes.List) (nodes.List, error) {
	wanted, err := f.compile(list)
	return list.Narrow(wanted.matchesNode, f.Limit), err
}

// subject is what a filter sees of a connection, a refusal or a node.
type subject struct {
	route, sni, backend, state, activity string
	peer, backendLocal                   netip.AddrPort
	// names is searched for a node, and all the texts for anything else.
	names, texts []string
	// nameless means that it goes by the name that is configured for its address.
	nameless, flapping bool
}

// condition is one field of a filter, or one word of a search.
type condition func(*subject) bool

// matcher is a parsed Filter.
type matcher []condition

// compile takes the names of addresses from list.
func (f Filter) compile(list nodes.List) (m matcher, err error) {
	if f.Limit < 0 {
		return nil, errors.New("limit: it cannot be negative")
	}
	route := parseField(&err, "route", f.Route, proxy.ParseHost)
	sni := parseField(&err, "sni", foldName(f.SNI), parsePattern)
	node := parseField(&err, "node", f.Node, parsePattern)
	peer := parseField(&err, "peer", f.Peer, parseAddressRange)
	local := parseField(&err, "backend-local", f.BackendLocal, parseAddressRange)
	backend := parseField(&err, "backend", f.Backend, proxy.ParseBackend)
	state := parseField(&err, "state", f.State, oneOf(states))
	doing := parseField(&err, "activity", f.Activity, oneOf(activities))
	search := parseField(&err, "search", f.Search, func(text string) (string, error) { return strings.ToLower(text), nil })

	add := func(given string, holds condition) {
		if given != "" {
			m = append(m, holds)
		}
	}
	add(f.Route, func(s *subject) bool { return s.route == route })
	add(f.SNI, func(s *subject) bool { return matchesPattern(sni, foldName(s.sni)) })
	add(f.Peer, func(s *subject) bool { return peer.contains(s.peer) })
	add(f.BackendLocal, func(s *subject) bool { return local.contains(s.backendLocal) })
	add(f.Backend, func(s *subject) bool { return s.backend == backend })
	add(f.State, func(s *subject) bool { return s.state == state || s.flapping && state == flapping })
	add(f.Activity, func(s *subject) bool { return s.activity == doing })
	if node != "" {
		m = append(m, lookIn(list, true, func(name string) bool { return matchesPattern(node, name) }))
	}
	if search != "" {
		m = append(m, lookIn(list, false, func(text string) bool { return strings.Contains(text, search) }))
	}
	for word := range strings.FieldsSeq(strings.ToLower(f.terms)) {
		m = append(m, searchTerm(list, word))
	}
	return m, err
}

// lookIn gives finds each of a subject's texts in lower case, or only its names.
func lookIn(list nodes.List, onlyNames bool, finds func(lowerCase string) bool) condition {
	found := func(text string) bool { return finds(strings.ToLower(text)) }
	foundAt := list.From(found)
	return func(s *subject) bool {
		named := slices.ContainsFunc(s.names, found) || s.nameless && foundAt(s.peer.Addr())
		return named || !onlyNames && slices.ContainsFunc(s.texts, found)
	}
}

// searchTerm reads a word of a search that names no field. A whole address is the
// peer's, so that 10.0.0.1 does not find 10.0.0.11. With a port it may be any
// address, as in a line of the hop's log.
func searchTerm(list nodes.List, word string) condition {
	address, err := parseAddressRange(word)
	if err != nil {
		return lookIn(list, false, func(text string) bool { return strings.Contains(text, word) || matchesPattern(word, text) })
	}
	return func(s *subject) bool {
		return address.contains(s.peer) || address.port != 0 && slices.Contains(s.texts, word)
	}
}

// parseField adds any mistake to failures.
func parseField[T any](failures *error, flag, text string, parse func(string) (T, error)) (value T) {
	var err error
	if len(text) > maxFilterBytes {
		err = fmt.Errorf("it is longer than %d bytes", maxFilterBytes)
	} else if text != "" {
		value, err = parse(text)
	}
	if err != nil {
		*failures = errors.Join(*failures, fmt.Errorf("%s: %w", flag, err))
	}
	return value
}

func parsePattern(pattern string) (string, error) {
	if _, err := path.Match(pattern, ""); err != nil {
		return "", fmt.Errorf(`%q is not a valid pattern; put \ before a literal [ or \`, pattern)
	}
	return strings.ToLower(pattern), nil
}

func oneOf(words []string) func(string) (string, error) {
	return func(word string) (string, error) {
		if !slices.Contains(words, strings.ToLower(word)) {
			return "", fmt.Errorf("%q is not one of %s", word, strings.Join(words, ", "))
		}
		return strings.ToLower(word), nil
	}
}

func (m matcher) holdsFor(s *subject) bool {
	return !slices.ContainsFunc(m, func(holds condition) bool { return !holds(s) })
}

// matches also searches the texts in more, such as a refusal's reason.
func (m matcher) matches(conn *proxy.ConnInfo, more ...string) bool {
	return len(m) == 0 || m.holdsFor(&subject{
		route: conn.Route, sni: conn.SNI, backend: conn.Backend, state: conn.State, activity: conn.Activity,
		peer: conn.Peer, backendLocal: conn.BackendLocal, names: []string{conn.Node, conn.Site}, nameless: !hasID(conn),
		texts: append(more, pump.AddrText(conn.Peer), conn.SNI, conn.Route, conn.Backend, pump.AddrText(conn.BackendLocal)),
	})
}

// matchesNode is false for a filter on what only a connection has.
func (m matcher) matchesNode(node *nodes.Node) bool {
	address, _ := netip.ParseAddr(node.Address)
	inAWX, _ := awxCells(node)
	return m.holdsFor(&subject{
		route: node.Route, state: string(node.State), flapping: node.Flapping, activity: node.Activity,
		peer: netip.AddrPortFrom(address, 0), names: []string{node.Name, node.Claims},
		texts: []string{node.Address, node.Route, string(node.LastReason), string(node.LastCause), inAWX, node.Note},
	})
}

func foldName(name string) string {
	return strings.ToLower(strings.TrimSuffix(name, "."))
}

func matchesPattern(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return name != "" && (matched || pattern == name)
}

// addressRange has a port of zero for every port, as has the address of a node.
type addressRange struct {
	prefix netip.Prefix
	port   uint16
}

func parseAddressRange(text string) (addressRange, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return addressRange{prefix: prefix}, nil
	}
	address, err := netip.ParseAddrPort(text)
	if ip, notIP := netip.ParseAddr(text); notIP == nil {
		address = netip.AddrPortFrom(ip, 0)
	} else if err != nil {
		return addressRange{}, fmt.Errorf("%q is not an IP address, a CIDR range or address:port", text)
	}
	ip := address.Addr().Unmap()
	return addressRange{prefix: netip.PrefixFrom(ip, ip.BitLen()), port: address.Port()}, nil
}

func (r addressRange) contains(address netip.AddrPort) bool {
	samePort := r.port == 0 || address.Port() == 0 || r.port == address.Port()
	return samePort && r.prefix.Contains(address.Addr().Unmap().WithZone(""))
}
