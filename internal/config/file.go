package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy"
)

// Receptor speaks every 10 s and gives up on a link after 21 s of silence.
const receptorPatience, shortestSafeIdle = 21 * time.Second, 30 * time.Second

// fileReader holds the state of one reading of the config file.
type fileReader struct {
	// folder is the absolute path that relative ones start from.
	folder   string
	settings *Settings
	errs     []error
	// aliased holds the nodes that some alias refers to.
	aliased map[*yaml.Node]bool
	// hostLines holds the line of each route's host.
	hostLines map[string]int
	// foundFiles spares a look at the disk for each route that shares a file.
	foundFiles map[string]bool
	// hasWSListener is known by the time that the routes are read.
	hasWSListener bool
}

// readFile takes relative paths from base, or without one from the file's folder.
func readFile(path, base string) (*Settings, error) {
	data, err := readBounded(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	settings, err := parseFile(path, base, data)
	if err == nil {
		settings.FileSHA256 = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return settings, err
}

func parseFile(path, base string, data []byte) (*Settings, error) {
	text, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	root, err := parseDocument(path, text)
	if err != nil {
		return nil, err
	}
	r := &fileReader{settings: defaultSettings(), hostLines: map[string]int{}, foundFiles: map[string]bool{}}
	errorAt := func(line int, cause error) error { return position{file: path, line: line}.errorf("%w", cause) }
	if r.aliased, err = CheckShape(root, maxValues, errorAt); err != nil {
		return nil, err
	}
	// Symlinks stay unresolved: a ConfigMap's lead to a folder that is soon replaced.
	if r.folder, err = filepath.Abs(cmp.Or(base, filepath.Dir(path))); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}

	top := value{position{file: path, line: root.Line}, r, root}.block(topSchema)
	r.readListeners(top.get("listeners"))
	r.readRoutes(top.get("routes"))
	r.readTunnel(top.get("tunnel"))
	r.readTimeouts(top.get("timeouts"))
	r.readLimits(top.get("limits"))
	r.readAWX(top.get("awx"))
	r.readNodes(top.get("nodes"))
	if r.gaveUp() {
		r.errs = append(r.errs, position{file: path}.errorf("stopped after %d errors", maxErrors))
	}
	if len(r.errs) > 0 {
		return nil, errors.Join(r.errs...)
	}
	return r.settings, nil
}

func (r *fileReader) gaveUp() bool { return len(r.errs) >= maxErrors }

// holdsAnchors reports whether a top-level key is there only to be aliased.
func (r *fileReader) holdsAnchors(key string, content *yaml.Node) bool {
	return strings.HasPrefix(key, "x-") || r.aliased[content] && len(homesOf(key)) == 0
}

func (r *fileReader) readListeners(v value) {
	if v.given() && len(v.items()) == 0 {
		v.failf("the list is empty; remove the key to listen on %s", defaultListen)
	}
	for _, entry := range v.entries(maxListeners) {
		var listener proxy.Listener
		parseFreeAddress := func(text string) (string, error) { return parseNewListenAddress(text, r.settings.Proxy.Listeners) }
		if entry.node.Kind == yaml.ScalarNode {
			read(entry, &listener.Address, parseFreeAddress)
		} else {
			b := entry.block(listenerSchema)
			b.require("address")
			read(b.get("address"), &listener.Address, parseFreeAddress)
			readListenerOptions(b, &listener)
		}
		// A listener with a mistake may have been meant as ws; do not blame the relays too.
		r.hasWSListener = r.hasWSListener || listener.Plaintext || len(r.errs) > 0
		r.settings.Proxy.Listeners = append(r.settings.Proxy.Listeners, listener)
	}
}

func readListenerOptions(b block, listener *proxy.Listener) {
	protocol := protocolTLS
	read(b.get("protocol"), &protocol, keyword(protocolTLS, protocolWS))
	listener.Plaintext = protocol == protocolWS
	read(b.get("congestion_control"), &listener.CongestionControl, pump.ParseCongestion)
	listener.AcceptProxyFrom = readTrustedSources(b.get("accept_proxy_from"))
	listener.TrustForwardedFrom = readTrustedSources(b.get("trust_forwarded_from"))
	if len(listener.TrustForwardedFrom) > 0 && !listener.Plaintext && b.sound() {
		b.get("trust_forwarded_from").failf(`only a listener with "protocol: ws" reads forwarded-for headers; for TLS, use accept_proxy_from`)
	}
}

func readTrustedSources(v value) []netip.Prefix {
	networks := readNetworks(v)
	if slices.ContainsFunc(networks, func(network netip.Prefix) bool { return network.Bits() == 0 }) {
		v.warnf("every source is trusted, so anyone who can reach this listener can claim any address")
	}
	return networks
}

func readNetworks(v value) []netip.Prefix {
	return readList(v, maxListSize, func(text string) (netip.Prefix, error) {
		network, err := ParseNetwork(text)
		if network != network.Masked() {
			v.warnf("%s stands for the whole network %s; for one address, leave out the /%d", network, network.Masked(), network.Bits())
		}
		return network.Masked(), err
	})
}

func (r *fileReader) readTunnel(v value) {
	if !v.given() {
		return
	}
	b := v.block(tunnelSchema)
	b.require("cert", "key", "client_ca")
	tunnel := &Tunnel{Address: defaultListen}
	read(b.get("address"), &tunnel.Address, parseListenAddress)
	read(b.get("cert"), &tunnel.Cert, r.parsePath)
	read(b.get("key"), &tunnel.Key, r.parsePath)
	read(b.get("client_ca"), &tunnel.ClientCA, r.parsePath)
	r.settings.Tunnel = tunnel
}

func (r *fileReader) readTimeouts(v value) {
	b, timeouts := v.block(timeoutsSchema), &r.settings.Proxy.Timeouts
	read(b.get("hello"), &timeouts.Hello, parsePositiveDuration)
	read(b.get("dial"), &timeouts.Dial, parsePositiveDuration)
	read(b.get("backend_wait"), &timeouts.BackendWait, ParseDuration)
	read(b.get("backend_reply"), &timeouts.BackendReply, parsePositiveDuration)
	read(b.get("idle"), &timeouts.Idle, parsePositiveDuration)
	read(b.get("half_close"), &timeouts.HalfClose, parsePositiveDuration)
	read(b.get("unresponsive"), &timeouts.Unresponsive, parseUnresponsive)
	read(b.get("resume"), &r.settings.Resume, parsePositiveDuration)
	read(b.get("drain"), &timeouts.Drain, ParseDuration)
	read(b.get("transfer_drain"), &timeouts.TransferDrain, ParseDuration)
	if timeouts.Idle < shortestSafeIdle {
		b.get("idle").warnf("%s is under %s and may cut healthy links, on which Receptor speaks only every 10s",
			timeouts.Idle, shortestSafeIdle)
	}
	if timeouts.Unresponsive < receptorPatience {
		b.get("unresponsive").warnf("%s cuts links through outages that Receptor would survive, as it waits %s",
			timeouts.Unresponsive, receptorPatience)
	}
}

func parseUnresponsive(text string) (time.Duration, error) {
	duration, err := parsePositiveDuration(text)
	if err == nil && duration < time.Second {
		err = fmt.Errorf("%s is under 1s, which one lost packet could take", quote(text))
	}
	return duration, err
}

func parsePositiveDuration(text string) (time.Duration, error) {
	duration, err := ParseDuration(text)
	if err == nil && duration == 0 {
		err = fmt.Errorf("it must be more than zero; it cannot be turned off, but can be as long as %dd", maxDuration/day)
	}
	return duration, err
}

func (r *fileReader) readLimits(v value) {
	b, limits := v.block(limitsSchema), &r.settings.Proxy.Limits
	read(b.get("max_connections"), &limits.MaxConnections, parseCount)
	read(b.get("max_connections_per_source"), &limits.MaxConnectionsPerSource, parseCount)
	read(b.get("new_connections_per_source"), &limits.NewConnectionsPerSource, parseCount)
	read(b.get("max_buffer_memory"), &limits.MaxBufferMemory, ParseMemory)
}
