package admin

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// maxQueryTerms bounds the work that one search makes for each connection.
const maxQueryTerms = 16

// ParseQuery reads the status page's search. Each word narrows it further:
//
//   - a flag of `meshgate status`, as in node=exec-* or --state held
//   - an address, a range or address:port
//   - a state or an activity
//   - a pattern for any name
//   - any other text, to find in a name or an address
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
			value, assigned = words[0], true
		}
		switch field := fields[name]; {
		case assigned && field != nil:
			*field = strings.Trim(value, `'"`)
		case slices.Contains(states, strings.ToLower(word)):
			f.State = strings.ToLower(word)
		case slices.Contains(Activities, strings.ToLower(word)):
			f.Activity = strings.ToLower(word)
		default:
			terms = append(terms, word)
		}
	}
	f.terms = strings.Join(terms, " ")
	return f, f.Validate()
}

// term is a word of a search that names no field.
type term struct {
	text    string
	address addressRange
}

func parseTerms(text string) (terms []term) {
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		address, _ := parseAddressRange(word)
		terms = append(terms, term{word, address})
	}
	return terms
}

// matches takes a whole address as the peer's, so that 10.0.0.1 does not find
// 10.0.0.11. With a port it may be any address, as in a line of the hop's log.
func (t term) matches(peer netip.AddrPort, texts []string) bool {
	if t.address.prefix.IsValid() {
		return t.address.contains(peer) || t.address.port != 0 && slices.Contains(texts, t.text)
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		text = strings.ToLower(text)
		return strings.Contains(text, t.text) || matchesPattern(t.text, text)
	})
}
