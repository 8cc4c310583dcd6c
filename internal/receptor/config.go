package receptor

import (
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/logging"
)

// A real node's file has a few kilobytes and a few peers.
const (
	maxConfigSize = 1 << 20
	maxPeers      = 256
)

// Config is the part of a receptor.conf that says how the node dials.
type Config struct {
	File string
	// NodeID is the host's name, unless the file gives one.
	NodeID string
	// Listeners holds the HOST:PORT of each TCP port that the node listens on. The host may be empty.
	Listeners []string
	// Peers holds its ws-peer and tcp-peer entries.
	Peers   []Peer
	clients map[string]Credentials

	// The rest is for checking that the node would work.
	root    *yaml.Node
	entries []entry
	configReader
}

// ReadConfig reads a Receptor config file in either of its shapes: a list
// of entries such as "- ws-peer:", or version 2's lists such as "ws-peers:".
func ReadConfig(path string) (*Config, error) {
	text, err := certs.ReadFile(path, maxConfigSize)
	if err != nil {
		return nil, err
	}
	config, err := parseConfig(text, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, logging.Printable(err.Error()))
	}
	return config, nil
}

// PeerFor returns how the node would dial u: as its peer with that address
// does, or else with the TLS settings that it has.
func (c *Config) PeerFor(u *url.URL) (Peer, error) {
	peer := Peer{URL: u}
	for _, known := range c.Peers {
		if known.HostPort() == peer.HostPort() {
			known.URL = u
			return known, nil
		}
	}
	if i := slices.IndexFunc(c.Peers, func(peer Peer) bool { return peer.Cert != "" }); i >= 0 {
		peer.Credentials = c.Peers[i].Credentials
		return peer, nil
	}
	if len(c.clients) > 1 {
		return peer, fmt.Errorf("no peer says which tls-client to use, of %s; give --ca, --cert and --key instead",
			QuoteNames(slices.Sorted(maps.Keys(c.clients))))
	}
	for _, only := range c.clients {
		peer.Credentials = only
	}
	return peer, nil
}

// entry is one item of the file, such as a ws-peer.
type entry struct {
	kind string
	node *yaml.Node
	fields
	// name is that by which others refer to a tls-client or tls-server.
	name string
}

// at returns a key's value, or the entry itself if it lacks the key.
func (e entry) at(key string) *yaml.Node { return cmp.Or(e.fields[key], e.node) }

func parseConfig(text []byte, file string) (*Config, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	c := &Config{File: file, root: root, clients: map[string]Credentials{}}
	c.isList, c.dir = root.Kind == yaml.SequenceNode, filepath.Dir(file)
	c.NodeID, _ = os.Hostname() // Receptor's default; without one, no ID is compared.
	c.readEntries()
	for _, e := range c.entries {
		if e.kind == "tls-client" {
			c.clients[e.name] = c.client(e)
		}
	}
	for _, e := range c.entries {
		if e.kind != "ws-peer" && e.kind != "tcp-peer" {
			continue
		}
		if len(c.Peers) == maxPeers {
			c.failAt(e.node, "the file has more than %d peers", maxPeers)
			break
		}
		c.Peers = append(c.Peers, c.peer(e))
	}
	return c, c.err
}

// listenAddress returns where an entry listens, and the value that says so, which is nil if it does not.
func (r *configReader) listenAddress(f fields) (host, port string, at *yaml.Node) {
	at, host, port = f["port"], r.text(f["bindaddr"]), r.text(f["port"])
	if address := r.text(f["tcplisten"]); address != "" {
		at, port = f["tcplisten"], address
		if strings.Contains(address, ":") {
			host, port, _ = net.SplitHostPort(address)
		}
	}
	host = strings.Trim(host, "[]")
	if host == "0.0.0.0" || host == "::" {
		host = ""
	}
	return host, port, at
}

// readEntries brings both shapes of the file to one.
func (c *Config) readEntries() {
	if c.root.Kind == yaml.ScalarNode {
		c.failAt(c.root, "expected a list of entries such as \"- ws-peer:\"")
	}
	for _, item := range itemsOf(c.root) {
		sections := c.fields(item, "")
		if name := sections[""]; name != nil { // An entry with no keys, such as "- trace".
			sections = fields{name.Value: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: name.Line}}
		}
		inFileOrder := func(a, b string) int {
			return cmp.Or(sections[a].Line-sections[b].Line, sections[a].Column-sections[b].Column)
		}
		for _, key := range slices.SortedFunc(maps.Keys(sections), inFileOrder) {
			if c.isList {
				c.addEntry(key, sections[key])
				continue
			}
			kind := key
			if key != "work-kubernetes" {
				kind = strings.TrimSuffix(key, "s")
			}
			for _, node := range itemsOf(sections[key]) {
				if resolve(node) != nil {
					c.addEntry(kind, node)
				}
			}
		}
	}
}

func (c *Config) addEntry(kind string, node *yaml.Node) {
	lenient := c.configReader // An entry that has no part in dialling is for Check to report.
	e := entry{kind: kind, node: node}
	switch {
	case strings.HasPrefix(kind, "tls-"):
		e.fields = c.fields(node, "name")
		e.name = c.text(e.fields["name"])
	case kind == "node":
		e.fields = c.fields(node, "id")
		c.NodeID = cmp.Or(c.text(e.fields["id"]), c.NodeID)
	case kind == "ws-peer", kind == "tcp-peer":
		e.fields = c.fields(node, "address")
	default:
		e.fields = lenient.fields(node, bareKeys[kind])
	}
	if host, port, at := lenient.listenAddress(e.fields); at != nil && !strings.HasPrefix(kind, "udp") {
		c.Listeners = append(c.Listeners, net.JoinHostPort(host, port))
	}
	c.entries = append(c.entries, e)
}

func (c *Config) client(e entry) Credentials {
	f := e.fields
	client := Credentials{
		CA: c.path(f["rootcas"]), Cert: c.path(f["cert"]), Key: c.path(f["key"]),
		FromConfig: true,
		name:       e.name,
		NodeID:     c.NodeID,
		SkipNodeID: c.flag(f["skipreceptornamescheck"]),
		SkipVerify: c.flag(f["insecureskipverify"]),
		MinTLS13:   c.flag(f["mintls13"]),
		defaultTLS: c.isList && f["mintls13"] == nil, // Version 2 applies no defaults.
		Pins:       c.pins(f["pinnedservercert"]),
	}
	if (client.Cert == "") != (client.Key == "") {
		c.failAt(e.node, "a tls-client needs both cert and key, or neither")
	}
	return client
}

// path resolves a file name. Receptor takes a relative one from its working
// directory, which is unknown here, so the config file's own is tried too.
func (r *configReader) path(node *yaml.Node) string { return r.locate(r.text(node)) }

func (r *configReader) locate(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	if _, err := os.Stat(path); err == nil {
		return path
	}
	return filepath.Join(r.dir, path)
}

func (r *configReader) pins(node *yaml.Node) (pins [][]byte) {
	for _, item := range itemsOf(node) {
		pin, err := hex.DecodeString(strings.ReplaceAll(r.text(item), ":", ""))
		if err != nil || len(pin) != sha256.Size && len(pin) != sha512.Size {
			r.failAt(item, "pinnedservercert must hold SHA-256 or SHA-512 fingerprints in hexadecimal")
		}
		pins = append(pins, pin)
	}
	return pins
}

func (c *Config) peer(e entry) Peer {
	f := e.fields
	name := c.text(f["tls"])
	credentials, known := c.clients[name]
	if !known && name != "" && name != "default" {
		c.failAt(f["tls"],
			"no tls-client is named %.100q; the file has %s", name, cmp.Or(QuoteNames(slices.Sorted(maps.Keys(c.clients))), "none"))
	}
	credentials.FromConfig, credentials.NodeID = true, c.NodeID
	u, err := peerURL(e.kind, c.text(f["address"]), name != "")
	if err != nil {
		c.failAt(e.at("address"), "%s: %v", e.kind, err)
	}
	return Peer{
		URL: u, Credentials: credentials,
		Header: c.header(f["extraheader"]), AllowedPeers: c.names(f["allowedpeers"]), Cost: c.number(f["cost"]),
	}
}

// names returns nil only if the key has no value: an empty list allows nobody.
func (r *configReader) names(node *yaml.Node) []string {
	node = resolve(node)
	if node == nil {
		return nil
	}
	names := []string{}
	if strings.HasPrefix(node.Value, "[") && json.Unmarshal([]byte(node.Value), &names) == nil {
		return names
	}
	if !r.isList && node.Kind == yaml.ScalarNode {
		return strings.Split(node.Value, ",")
	}
	for _, item := range itemsOf(node) {
		if !r.isList || tagOf(item) == "!!str" { // Receptor takes a number for the code of a character.
			names = append(names, r.text(item))
		}
	}
	return names
}

// peerURL is stricter than ParseURL: it must not pass what Receptor would not dial.
func peerURL(kind, address string, hasTLS bool) (*url.URL, error) {
	if address == "" {
		return nil, errors.New("it has no address")
	}
	if strings.ContainsFunc(address, func(r rune) bool { return r <= ' ' || r > unicode.MaxASCII }) {
		return nil, errors.New("its address has a space, or a letter that must be written in Punycode")
	}
	if kind == "ws-peer" {
		if scheme, _, _ := strings.Cut(strings.ToLower(address), "://"); scheme != "wss" && scheme != "ws" {
			return nil, errors.New("its address must start with wss:// or ws://")
		}
		return ParseURL(address)
	}
	address, err := ParseAddress(address)
	if err != nil {
		return nil, err
	}
	if hasTLS {
		return &url.URL{Scheme: "tls", Host: address}, nil
	}
	return &url.URL{Scheme: "tcp", Host: address}, nil
}

var reservedHeader = regexp.MustCompile(`(?i)^(upgrade|connection|sec-websocket-(key|version|extensions))$`)

func (r *configReader) header(node *yaml.Node) http.Header {
	text := r.text(node)
	if text == "" {
		return nil
	}
	name, value, found := strings.Cut(text, ":")
	if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		r.failAt(node, "extraheader must be one header, as name:value")
	}
	if reservedHeader.MatchString(name) {
		r.failAt(node, "extraheader cannot be %s, which Receptor sets itself", name)
	}
	return http.Header{http.CanonicalHeaderKey(name): {strings.TrimSpace(value)}}
}
