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
	root *yaml.Node
	// isList is false for a file of version 2.
	isList    bool
	entryList []entry
	// named holds each kind of entry that the file has, alone and with its name.
	named map[[2]string]bool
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
}

func parseConfig(text []byte, file string) (*Config, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	config := &Config{File: file, root: root, isList: root.Kind == yaml.SequenceNode, named: map[[2]string]bool{}}
	r := &configReader{old: config.isList, dir: filepath.Dir(file)}
	config.entryList = r.entries(root)
	config.NodeID = r.ownID(config.entryList)
	config.clients = r.clients(config.entryList, config.NodeID)
	for _, e := range config.entryList {
		config.named[[2]string{e.kind}] = true
		if strings.HasPrefix(e.kind, "tls-") {
			config.named[[2]string{e.kind, r.text(r.fields(e.node, "name")["name"])}] = true
		}
		lenient := *r // An entry that cannot be read is for Check to report.
		if host, port, at := lenient.listenAddress(lenient.fields(e.node, bareKeys[e.kind])); at != nil && !strings.HasPrefix(e.kind, "udp") {
			config.Listeners = append(config.Listeners, net.JoinHostPort(host, port))
		}
		if e.kind != "ws-peer" && e.kind != "tcp-peer" {
			continue
		}
		if len(config.Peers) == maxPeers {
			r.failAt(e.node, "the file has more than %d peers", maxPeers)
			break
		}
		peer := r.peer(e, config.clients)
		peer.NodeID = config.NodeID
		config.Peers = append(config.Peers, peer)
	}
	return config, r.err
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

// entries brings both shapes of the file to one.
func (r *configReader) entries(root *yaml.Node) (entries []entry) {
	if root.Kind == yaml.ScalarNode {
		r.failAt(root, "expected a list of entries such as \"- ws-peer:\"")
	}
	for _, item := range r.items(root) {
		sections := r.fields(item, "")
		if name := sections[""]; name != nil { // An entry with no keys, such as "- trace".
			sections = fields{name.Value: &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: name.Line}}
		}
		inFileOrder := func(a, b string) int {
			return cmp.Or(sections[a].Line-sections[b].Line, sections[a].Column-sections[b].Column)
		}
		for _, key := range slices.SortedFunc(maps.Keys(sections), inFileOrder) {
			if root.Kind == yaml.SequenceNode {
				entries = append(entries, entry{key, sections[key]})
				continue
			}
			kind := key
			if key != "work-kubernetes" {
				kind = strings.TrimSuffix(key, "s")
			}
			for _, node := range r.items(sections[key]) {
				if r.visit(node) != nil {
					entries = append(entries, entry{kind, node})
				}
			}
		}
	}
	return entries
}

func (r *configReader) ownID(entries []entry) string {
	nodeID, _ := os.Hostname() // Receptor's default; without one, no ID is compared.
	for _, e := range entries {
		if e.kind == "node" {
			nodeID = cmp.Or(r.text(r.fields(e.node, "id")["id"]), nodeID)
		}
	}
	return nodeID
}

func (r *configReader) clients(entries []entry, nodeID string) map[string]Credentials {
	clients := make(map[string]Credentials)
	for _, e := range entries {
		if e.kind != "tls-client" {
			continue
		}
		f := r.fields(e.node, "name")
		client := Credentials{
			CA: r.path(f["rootcas"]), Cert: r.path(f["cert"]), Key: r.path(f["key"]),
			FromConfig: true,
			name:       r.text(f["name"]),
			NodeID:     nodeID,
			SkipNodeID: r.flag(f["skipreceptornamescheck"]),
			SkipVerify: r.flag(f["insecureskipverify"]),
			MinTLS13:   r.flag(f["mintls13"]),
			defaultTLS: r.old && f["mintls13"] == nil, // Version 2 applies no defaults.
			Pins:       r.pins(f["pinnedservercert"]),
		}
		if (client.Cert == "") != (client.Key == "") {
			r.failAt(e.node, "a tls-client needs both cert and key, or neither")
		}
		clients[client.name] = client
	}
	return clients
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
	for _, item := range r.items(node) {
		pin, err := hex.DecodeString(strings.ReplaceAll(r.text(item), ":", ""))
		if err != nil || len(pin) != sha256.Size && len(pin) != sha512.Size {
			r.failAt(item, "pinnedservercert must hold SHA-256 or SHA-512 fingerprints in hexadecimal")
		}
		pins = append(pins, pin)
	}
	return pins
}

func (r *configReader) peer(e entry, clients map[string]Credentials) Peer {
	f := r.fields(e.node, "address")
	name := r.text(f["tls"])
	credentials, known := clients[name]
	if !known && name != "" && name != "default" && r.err == nil {
		r.failAt(f["tls"],
			"no tls-client is named %.100q; the file has %s", name, cmp.Or(QuoteNames(slices.Sorted(maps.Keys(clients))), "none"))
	}
	credentials.FromConfig = true
	peer := Peer{
		Credentials: credentials, Header: r.header(f["extraheader"]), AllowedPeers: r.names(f["allowedpeers"]), Cost: r.number(f["cost"]),
	}

	var err error
	if peer.URL, err = peerURL(e.kind, r.text(f["address"]), name != ""); err != nil {
		r.failAt(cmp.Or(f["address"], e.node), "%s: %v", e.kind, err)
	}
	return peer
}

// names returns nil only if the key has no value: an empty list allows nobody.
func (r *configReader) names(node *yaml.Node) []string {
	node = r.visit(node)
	if node == nil {
		return nil
	}
	names := []string{}
	if strings.HasPrefix(node.Value, "[") && json.Unmarshal([]byte(node.Value), &names) == nil {
		return names
	}
	if !r.old && node.Kind == yaml.ScalarNode {
		return strings.Split(node.Value, ",")
	}
	for _, item := range r.items(node) {
		if !r.old || tagOf(item) == "!!str" { // Receptor takes a number for the code of a character.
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
