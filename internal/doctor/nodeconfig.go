package doctor

import (
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"
)

// A real node's file has a few kilobytes and a few peers.
const (
	maxConfigSize = 1 << 20
	maxPeers      = 256
)

// NodeConfig is the part of a receptor.conf that says how the node dials.
type NodeConfig struct {
	// Peers holds its ws-peer and tcp-peer entries.
	Peers   []Target
	clients map[string]Credentials
}

// ReadNodeConfig reads a Receptor config file in either of its shapes: a list
// of entries such as "- ws-peer:", or version 2's lists such as "ws-peers:".
func ReadNodeConfig(path string) (*NodeConfig, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// Opening a named pipe could block, and a device may never end.
	if !info.Mode().IsRegular() || info.Size() > maxConfigSize {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxConfigSize>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config, err := parseNodeConfig(text, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, printable(err.Error()))
	}
	return config, nil
}

// Target returns how the node would dial u: as its peer with that address
// does, or else with the TLS settings that it has.
func (c *NodeConfig) Target(u *url.URL) (Target, error) {
	target := Target{URL: u}
	for _, peer := range c.Peers {
		if peer.urlAddress() == target.urlAddress() {
			peer.URL = u
			return peer, nil
		}
	}
	if i := slices.IndexFunc(c.Peers, func(peer Target) bool { return peer.Cert != "" }); i >= 0 {
		target.Credentials = c.Peers[i].Credentials
		return target, nil
	}
	if len(c.clients) > 1 {
		return target, fmt.Errorf("no peer says which tls-client to use, of %s; give --ca, --cert and --key instead",
			list(slices.Sorted(maps.Keys(c.clients))))
	}
	for _, only := range c.clients {
		target.Credentials = only
	}
	return target, nil
}

// entry is one item of the file, such as a ws-peer.
type entry struct {
	kind string
	node *yaml.Node
}

type configReader struct {
	walker
	dir string
}

func parseNodeConfig(text []byte, dir string) (*NodeConfig, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, err
	}
	r := &configReader{dir: dir}
	entries := r.entries(root)
	config := &NodeConfig{clients: r.clients(entries)}
	for _, e := range entries {
		if e.kind != "ws-peer" && e.kind != "tcp-peer" {
			continue
		}
		if len(config.Peers) == maxPeers {
			r.failAt(e.node, "the file has more than %d peers", maxPeers)
			break
		}
		config.Peers = append(config.Peers, r.peer(e, config.clients))
	}
	return config, r.err
}

// entries brings both shapes of the file to one.
func (r *configReader) entries(root *yaml.Node) (entries []entry) {
	if root.Kind == yaml.ScalarNode {
		r.failAt(root, "expected a list of entries such as \"- ws-peer:\"")
	}
	for _, item := range r.items(root) {
		sections := r.fields(item, "")
		inFileOrder := func(a, b string) int {
			return cmp.Or(sections[a].Line-sections[b].Line, sections[a].Column-sections[b].Column)
		}
		for _, key := range slices.SortedFunc(maps.Keys(sections), inFileOrder) {
			kind := strings.TrimSuffix(key, "s")
			if root.Kind == yaml.SequenceNode {
				entries = append(entries, entry{kind, sections[key]})
				continue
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

func (r *configReader) clients(entries []entry) map[string]Credentials {
	nodeID, _ := os.Hostname() // Receptor's default; without one, no ID is compared.
	for _, e := range entries {
		if e.kind == "node" {
			nodeID = cmp.Or(r.text(r.fields(e.node, "id")["id"]), nodeID)
		}
	}
	clients := make(map[string]Credentials)
	for _, e := range entries {
		if e.kind != "tls-client" {
			continue
		}
		f := r.fields(e.node, "name")
		client := Credentials{
			CA: r.path(f["rootcas"]), Cert: r.path(f["cert"]), Key: r.path(f["key"]),
			fromConfig:   true,
			nodeID:       nodeID,
			skipNodeID:   r.flag(f["skipreceptornamescheck"]),
			skipVerify:   r.flag(f["insecureskipverify"]),
			requireTLS13: r.flag(f["mintls13"]),
			pins:         r.pins(f["pinnedservercert"]),
		}
		if (client.Cert == "") != (client.Key == "") {
			r.failAt(e.node, "a tls-client needs both cert and key, or neither")
		}
		clients[r.text(f["name"])] = client
	}
	return clients
}

// path resolves a file name. Receptor takes a relative one from its working
// directory, which is unknown here, so the config file's own is tried too.
func (r *configReader) path(node *yaml.Node) string {
	path := r.text(node)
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

func (r *configReader) peer(e entry, clients map[string]Credentials) Target {
	f := r.fields(e.node, "address")
	name := r.text(f["tls"])
	credentials, known := clients[name]
	if !known && name != "" && name != "default" && r.err == nil {
		r.failAt(f["tls"], "no tls-client is named %.100q; the file has %s", name, cmp.Or(list(slices.Sorted(maps.Keys(clients))), "none"))
	}
	credentials.fromConfig = true
	target := Target{Credentials: credentials, Header: r.header(f["extraheader"])}

	var err error
	if target.URL, err = peerURL(e.kind, r.text(f["address"]), name != ""); err != nil {
		r.failAt(cmp.Or(f["address"], e.node), "%s: %v", e.kind, err)
	}
	return target
}

// peerURL is stricter than ParseURL: it must not pass what Receptor would not dial.
func peerURL(kind, address string, hasTLS bool) (*url.URL, error) {
	if address == "" {
		return nil, errors.New("it has no address")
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

func (r *configReader) header(node *yaml.Node) http.Header {
	text := r.text(node)
	if text == "" {
		return nil
	}
	name, value, found := strings.Cut(text, ":")
	if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		r.failAt(node, "extraheader must be one header, as name:value")
	}
	return http.Header{http.CanonicalHeaderKey(name): {strings.TrimSpace(value)}}
}
