package receptor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/tlsutil"
)

// Receptor's own limits.
const (
	minIdleTimeout = 21 * time.Second
	maxServiceName = 8
	maxSocketPath  = 107
	maxPort        = 65535
)

const fixValue = "Correct the value."

// nodeIDPattern is what Receptor allows in a node's id, since 1.5.
var nodeIDPattern = regexp.MustCompile(`^[\w.@:-]*$`)

func (k *checker) checkStart() {
	hasBackend := false
	// Other entries refer to the tls ones, which Receptor sets up first.
	tlsFirst := func(a, b entry) int { return strings.Count(b.kind, "tls-") - strings.Count(a.kind, "tls-") }
	for _, e := range slices.SortedStableFunc(slices.Values(k.entries), tlsFirst) {
		before := len(k.faults)
		k.checkValues(e)
		if !k.isList && len(k.faults) > before { // Version 2 prints such faults, and goes on without the entry.
			for _, f := range k.faults[before:] {
				k.warnings = append(k.warnings, Finding{Detail: strings.Replace(f.Detail, willNotStart, willPassOver, 1), Fix: f.Fix})
			}
			k.faults = k.faults[:before]
			delete(k.usable, [2]string{e.kind, e.name})
		} else if e.kind == "local-only" || strings.HasSuffix(e.kind, "-peer") || strings.HasSuffix(e.kind, "-listener") {
			hasBackend = true
		}
	}
	if k.isList && !k.has("node", "") {
		k.refuse(k.root, `Add "- node:", with the node's id.`, "the list has no node entry")
	}
	if !hasBackend {
		k.refuse(k.root, "Give the node a peer in AWX and install its bundle again, or add a ws-peer.",
			"the file has no peer and no listener that Receptor can use")
	}
}

// checkValues looks for the faults that Receptor meets as it sets an entry up.
func (k *checker) checkValues(e entry) {
	if keysOf(e.kind) == nil {
		return
	}
	f := e.fields
	switch e.kind {
	case "node":
		k.checkNode(e, f)
	case "log-level":
		k.checkChoice(f["level"], "level", "error", "warning", "info", "debug")
	case "tls-client", "tls-server":
		k.checkTLS(e, f)
	case "control-service", "unix-socket-server":
		k.checkSocket(f["filename"])
	case "work-signing":
		k.checkExists(e.at("privatekey"), k.path(f["privatekey"]), "the signing key")
		if _, err := time.ParseDuration(k.text(f["tokenexpiration"])); err != nil {
			k.refuse(e.at("tokenexpiration"), "Write one such as tokenexpiration: 5m.", "work-signing has no valid tokenexpiration")
		}
	case "work-verification":
		k.checkExists(e.at("publickey"), k.path(f["publickey"]), "the public key for signed work")
	case "work-command":
		if k.flag(f["verifysignature"]) && !k.has("work-verification", "") {
			k.refuse(f["verifysignature"], "Add a work-verification entry with the mesh's publickey.",
				"verifysignature is set, but there is no key to verify with")
		}
	case "work-kubernetes":
		k.checkKubernetes(e, f)
	case "ws-listener":
		if !k.isList && !k.release.atLeast(Release{1, 6}) && k.text(f["path"]) == "" {
			k.refuse(e.node, "Add path: /.", "a ws-listener in a file of version 2 needs a path before Receptor 1.6")
		}
	case "udp-peer":
		if _, _, err := net.SplitHostPort(k.text(f["address"])); err != nil {
			k.warn(e.at("address"), "Write it as HOST:PORT.", "the udp-peer can never connect")
		}
	}
	k.checkNames(e, f)
	k.checkListener(e, f)
	k.checkCosts(e, f)
}

// has reports whether the file has a usable entry of a kind, with the name if one is given.
func (k *checker) has(kind, name string) bool { return k.usable[[2]string{kind, name}] }

func (k *checker) checkChoice(value *yaml.Node, key string, choices ...string) {
	if value != nil && !slices.Contains(choices, strings.ToLower(k.text(value))) {
		k.refuse(value, "Write one of "+strings.Join(choices, ", ")+".", "%.100q is not a valid %s", k.text(value), key)
	}
}

func (k *checker) checkNode(e entry, f fields) {
	if id := strings.ToLower(k.NodeID); id == "localhost" || k.text(f["id"]) == "" && strings.HasPrefix(id, "localhost.") {
		k.refuse(e.at("id"), "Give the node an id of its own.", "the node's ID would be %q, which is reserved", k.NodeID)
	}
	if k.release.atLeast(Release{1, 5}) && !nodeIDPattern.MatchString(k.text(f["id"])) {
		k.refuse(e.at("id"), "Choose another, and reissue the node's certificate.",
			"the ID %.253q has more than the letters, digits and . - _ @ : that Receptor allows since 1.5", k.NodeID)
	}
	if text := k.text(f["maxidleconnectiontimeout"]); text != "" {
		if timeout, err := time.ParseDuration(text); err != nil || timeout < minIdleTimeout {
			k.refuse(f["maxidleconnectiontimeout"], "Write one such as 5m.",
				"maxidleconnectiontimeout must be a duration of %v or more", minIdleTimeout)
		}
	}
	if rules := resolve(f["firewallrules"]); rules != nil && rules.Kind == yaml.SequenceNode {
		for _, rule := range rules.Content {
			k.checkFirewallRule(config.FollowAlias(rule))
		}
	}
}

func (k *checker) checkFirewallRule(rule *yaml.Node) {
	action := &yaml.Node{Kind: yaml.ScalarNode, Line: rule.Line}
	for _, pair := range pairsOf(rule) {
		k.checkChoice(pair.Key, "key of a firewall rule", "action", "fromnode", "tonode", "fromservice", "toservice")
		if tagOf(pair.Value) != "!!str" {
			k.refuse(pair.Key, "Put it in quotes.", "a firewall rule's %.100s must be text", pair.Key.Value)
		} else if strings.EqualFold(pair.Key.Value, "action") {
			action = pair.Value
		}
	}
	k.checkChoice(action, "action of a firewall rule", "accept", "reject", "drop")
}

func (k *checker) checkTLS(e entry, f fields) {
	if e.kind == "tls-client" && slices.ContainsFunc(k.dialled, func(p Peer) bool { return p.name == e.name && p.UsesTLS() }) {
		// The caller reads these as its own user, who may have more rights than Receptor's.
		for _, key := range []string{"cert", "key", "rootcas"} {
			if _, err := readRegular(k.path(f[key])); k.running != nil && errors.Is(err, fs.ErrPermission) {
				k.refuse(f[key], k.fixFile(err, ""), "the %s of a tls-client cannot be read (%v)", key, err)
			}
		}
		return
	}
	if ca := cmp.Or(f["rootcas"], f["clientcas"]); k.text(ca) != "" {
		if _, err := readRegular(k.path(ca)); err != nil {
			k.refuse(ca, k.fixFile(err, "Correct the path."), "the CA file of a %s cannot be read (%v)", e.kind, err)
		}
	}
	pinReader := configReader{isList: k.isList}
	if pinReader.pins(f["pinnedclientcert"]); pinReader.err != nil {
		k.refuse(e.at("pinnedclientcert"), fixValue, "pinnedclientcert must hold SHA-256 or SHA-512 fingerprints in hexadecimal")
	}
	if e.kind == "tls-client" && k.text(f["cert"]) == "" {
		return
	}
	checksID := !k.flag(f["skipreceptornamescheck"])
	pair, err := readPairAsReceptor(k.path(f["cert"]), k.path(f["key"]), checksID)
	if err != nil {
		k.refuse(e.node, k.fixFile(err, FixKeyPair), "the certificate and key of a %s cannot be used (%v)", e.kind, err)
	} else if ids, _ := tlsutil.NodeIDs(pair.Leaf); checksID && !slices.Contains(ids, k.NodeID) {
		k.refuse(e.node, "Reissue it with the node's ID as nodeid, or correct the node's id.",
			"the certificate of a %s is for the node ID %s, but this node is %.253q", e.kind, cmp.Or(QuoteNames(ids), "of no node"), k.NodeID)
	}
}

func (k *checker) checkSocket(value *yaml.Node) {
	path := k.text(value)
	if path == "" {
		return
	}
	if len(path) > maxSocketPath {
		k.refuse(value, "Choose a shorter one.", "the socket's path is longer than %d bytes", maxSocketPath)
	} else if err := tryWrite(k.locate(filepath.Dir(path))); err != nil {
		k.refuse(value, k.fixFile(err, "Make it, for Receptor's user, or correct the path."), "the socket's folder cannot be used (%v)", err)
	}
}

func (k *checker) checkExists(at *yaml.Node, path, what string) {
	switch _, err := os.Stat(path); {
	case errors.Is(err, fs.ErrPermission):
		k.refuse(at, k.fixFile(err, ""), "%s, %s, is out of this user's reach", what, filepath.Clean(path))
	case path == "":
		k.refuse(at, "Add its path.", "%s is not named", what)
	case err != nil:
		k.refuse(at, "Put it there, for Receptor's user, or correct the path.", "%s, %s, does not exist", what, filepath.Clean(path))
	}
}

func (k *checker) checkKubernetes(e entry, f fields) {
	k.checkChoice(f["authmethod"], "authmethod", "incluster", "kubeconfig", "runtime")
	k.checkChoice(f["streammethod"], "streammethod", "logger", "tcp")
	has := func(key string) bool { return k.text(f[key]) != "" }
	byFile := strings.EqualFold(k.text(f["authmethod"]), "kubeconfig")
	switch {
	case !has("namespace") && !byFile && !k.flag(f["allowruntimeauth"]):
		k.refuse(e.node, "Add it.", "work-kubernetes needs a namespace")
	case has("kubeconfig") && !byFile:
		k.refuse(f["kubeconfig"], "Add authmethod: kubeconfig.", "kubeconfig does not go with this authmethod")
	case has("pod") && (has("image") || has("command") || has("params")):
		k.refuse(f["pod"], "Keep one or the other.", "pod does not go with image, command or params")
	case !has("pod") && !has("image") && !k.flag(f["allowruntimecommand"]) && !k.flag(f["allowruntimepod"]):
		k.refuse(e.node, "Add one, or set allowruntimepod.", "work-kubernetes needs an image or a pod")
	case has("kubeconfig"):
		k.checkExists(f["kubeconfig"], k.path(f["kubeconfig"]), "the kubeconfig")
	}
}

var dialsOut = regexp.MustCompile(`-peer$|^unix-socket-server$`)

// checkNames checks the names that an entry takes for itself, and those that it refers to.
func (k *checker) checkNames(e entry, f fields) {
	for _, key := range []string{"tls", "tcptls", "tlsserver", "tlsclient"} {
		kind := "tls-server"
		if key == "tlsclient" || key == "tls" && dialsOut.MatchString(e.kind) {
			kind = "tls-client"
		}
		name := k.text(f[key])
		unused := key == "tcptls" && f["tcplisten"] == nil
		if name != "" && !unused && !k.has(kind, name) {
			k.refuse(f[key], "Correct the name, or add that entry.", "no %s is named %.100q", kind, name)
		}
	}
	isWSS := e.kind == "ws-peer" && strings.HasPrefix(strings.ToLower(k.text(f["address"])), "wss:")
	if isWSS && k.text(f["tls"]) == "" && !k.has("tls-client", "default") {
		k.refuse(e.node, `Give it the name of a tls-client as tls. One with cert: "" and key: "" shows no certificate.`,
			"a wss:// peer has no tls-client")
	}
	if workType := k.text(f["worktype"]); workType == "remote" {
		k.refuse(f["worktype"], "Choose another.", `the worktype "remote" is reserved`)
	} else if workType != "" {
		k.takeOnce(f["worktype"], fmt.Sprintf("the worktype %.100q", workType))
	}
	service := k.text(f["service"])
	if f["service"] == nil && e.kind == "control-service" {
		service = "control"
	}
	if at := e.at("service"); len(service) > maxServiceName || service == "ping" || service == "unreach" {
		k.refuse(at, "Choose another.", "the service name %.100q is reserved, or longer than %d bytes", service, maxServiceName)
	} else if service != "" {
		k.takeOnce(at, fmt.Sprintf("the service %q", service))
	}
}

// checkListener cannot tell a port that is in use, as a running node has its own.
func (k *checker) checkListener(e entry, f fields) {
	host, port, at := k.listenAddress(f)
	if at == nil {
		return
	}
	number, err := strconv.ParseInt(port, 0, 64)
	if err != nil || number < 0 || number > maxPort {
		k.refuse(at, fixValue, "the port must be a number up to %d", maxPort)
		return
	}
	if host != "" && !isOwnAddress(host) {
		k.refuse(cmp.Or(f["bindaddr"], at), "Use one of this machine's addresses, or 0.0.0.0.",
			"%.253q is not an address of this machine", host)
	}
	if number > 0 {
		protocol := "TCP"
		if strings.HasPrefix(e.kind, "udp") {
			protocol = "UDP"
		}
		k.takeOnce(at, strings.TrimSpace(fmt.Sprintf("the %s port %d %s", protocol, number, host)))
	}
}

func isOwnAddress(host string) bool {
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/ ") {
		return false
	}
	socket, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	return err == nil && socket.Close() == nil
}

func (k *checker) checkCosts(e entry, f fields) {
	costs := []*yaml.Node{f["cost"]}
	if byNode := resolve(f["nodecost"]); byNode != nil {
		for _, pair := range pairsOf(byNode) {
			costs = append(costs, pair.Value)
		}
	}
	for _, value := range costs {
		// In version 2, zero stands for the default.
		if cost := k.number(value); value != nil && !(cost > 0) && (k.isList || cost != 0) {
			k.refuse(value, fixValue, "a cost of %s must be a number above 0", e.kind)
		}
	}
}
