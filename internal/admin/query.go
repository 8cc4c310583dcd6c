package admin

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/proxy"
)

// maxQueryTerms bounds the work that one search makes for each connection.
const maxQueryTerms = 16

// ParseQuery reads the status page's search. Each word narrows it further:
//
//   - a flag of `meshgate status`, as in node=exec-* or --state held
//   - an address, a range or address:port
//   - a state or an activity
//   - a pattern for any name
//   - any other text, to find in a name, an address or a reason
func ParseQuery(query string) (Filter, error) {
	var f Filter
	words := strings.Fields(query)
	if len(query) > maxFilterBytes || len(words) > maxQueryTerms {
		return f, fmt.Errorf("search: it is longer than %d bytes or %d words", maxFilterBytes, maxQueryTerms)
	}
	fields := map[string]*string{
		"route": &f.Route, "sni": &f.SNI, "node": &f.Node, "peer": &f.Peer, "backend": &f.Backend,
		"backend-local": &f.BackendLocal, "backend_local": &f.BackendLocal, "state": &f.State, "search": &f.Search,
		"activity": &f.Activity,
	}
	var terms []string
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
			f.State = strings.ToLower(word)
		case slices.Contains(activities, strings.ToLower(word)):
			f.Activity = strings.ToLower(word)
		default:
			terms = append(terms, word)
		}
	}
	f.terms = strings.Join(terms, " ")
	return f, f.Validate()
}

// term is something to find among the texts of a connection or a node.
type term struct {
	finds func(text string) bool
	// address is set for a term that is one.
	address addressRange
	// from reports whether it finds the configured name of an address.
	from func(netip.Addr) bool
}

func textTerm(part string) (*term, error) {
	part = strings.ToLower(part)
	return &term{finds: func(text string) bool { return strings.Contains(strings.ToLower(text), part) }}, nil
}

func patternTerm(pattern string) (*term, error) {
	pattern, err := checkPattern(strings.ToLower(pattern))
	return &term{finds: func(text string) bool { return matchesPattern(pattern, strings.ToLower(text)) }}, err
}

// parseTerms reads the words of a search that name no field. A whole address is the
// peer's, so that 10.0.0.1 does not find 10.0.0.11. With a port it may be any
// address, as in a line of the hop's log.
func parseTerms(words string) (terms []*term) {
	for word := range strings.FieldsSeq(strings.ToLower(words)) {
		address, err := parseAddressRange(word)
		terms = append(terms, &term{address: address, finds: func(text string) bool {
			if err == nil {
				return address.port != 0 && text == word
			}
			text = strings.ToLower(text)
			return strings.Contains(text, word) || matchesPattern(word, text)
		}})
	}
	return terms
}

func (t *term) matches(peer netip.AddrPort, texts ...string) bool {
	return t.address.prefix.IsValid() && t.address.contains(peer) || slices.ContainsFunc(texts, t.finds)
}

// names reports whether it finds a connection's configured name. An ID is never overruled.
func (t *term) names(conn *proxy.ConnInfo) bool { return !hasID(conn) && t.from(conn.Peer.Addr()) }
