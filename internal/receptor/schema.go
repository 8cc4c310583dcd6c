package receptor

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// Release is a version of Receptor. The zero one is unknown, and is taken for the newest.
type Release struct{ major, minor int }

// newestKnown is the last release that the tests compare these rules with.
var newestKnown = Release{1, 6}

// AskRelease asks a receptor program for its version.
func AskRelease(ctx context.Context, program string) (r Release) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, program, "--version")
	command.WaitDelay = time.Second
	version, _ := command.Output() // Without an answer, it is unknown.
	if _, err := fmt.Sscanf(strings.TrimPrefix(string(version), "v"), "%d.%d", &r.major, &r.minor); err != nil {
		return Release{}
	}
	return r
}

func (r Release) atLeast(other Release) bool {
	return r == Release{} || cmp.Or(r.major-other.major, r.minor-other.minor) >= 0
}

// isKnown reports whether a name that is not in knownEntries is sure to be refused.
func (r Release) isKnown() bool { return r != Release{} && newestKnown.atLeast(r) }

type key struct {
	kind     valueKind
	required bool
}

// valueKind is named as an error message would name it.
type valueKind string

const (
	textValue    valueKind = "a single value"
	boolValue    valueKind = "true or false"
	integerValue valueKind = "a whole number"
	numberValue  valueKind = "a number"
	namesValue   valueKind = "a name or a list of names"
	listValue    valueKind = "a list"
	mapValue     valueKind = "keys and values"
)

// knownEntries is what Receptor takes, from 1.4.9 to 1.6. A key is text unless it has a
// suffix from kindSuffixes, and a leading ! makes it required.
var knownEntries = map[string]string{
	"node": "id datadir firewallrules:list maxidleconnectiontimeout receptorkubesupportreconnect receptorkubeclientsetqps " +
		"receptorkubeclientsetburst receptorkubeclientsetratelimiter",
	"local-only":      "local:bool",
	"log-level":       "level",
	"trace":           "",
	"control-service": "service filename permissions:int tls tcplisten tcptls",
	"tls-server": "!name !cert !key requireclientcert:bool clientcas pinnedclientcert:names " +
		"skipreceptornamescheck:bool mintls13:bool",
	"tls-client":         "!name !cert !key rootcas insecureskipverify:bool pinnedservercert:names skipreceptornamescheck:bool mintls13:bool",
	"tcp-listener":       "bindaddr !port:int tls cost:number nodecost:map allowedpeers:names",
	"udp-listener":       "bindaddr !port:int cost:number nodecost:map allowedpeers:names",
	"ws-listener":        "bindaddr !port:int path tls cost:number nodecost:map allowedpeers:names",
	"tcp-peer":           "!address redial:bool tls cost:number allowedpeers:names",
	"udp-peer":           "!address redial:bool cost:number allowedpeers:names",
	"ws-peer":            "!address redial:bool extraheader tls cost:number allowedpeers:names",
	"command-service":    "!service !command tls",
	"ip-router":          "!networkname interface !localnet routes",
	"tcp-server":         "!port:int bindaddr !remotenode !remoteservice tlsserver tlsclient",
	"tcp-client":         "!service !address tlsserver tlsclient",
	"udp-server":         "!port:int bindaddr !remotenode !remoteservice",
	"udp-client":         "!service !address",
	"unix-socket-server": "!filename permissions:int !remotenode !remoteservice tls",
	"unix-socket-client": "!service !filename tls",
	"work-signing":       "privatekey tokenexpiration",
	"work-verification":  "publickey",
	"work-command":       "!worktype !command params allowruntimeparams:bool verifysignature:bool",
	"work-python":        "!worktype !plugin !function config:map",
	"work-kubernetes": "!worktype namespace image command params authmethod kubeconfig pod allowruntimeauth:bool allowruntimecommand:bool " +
		"allowruntimeparams:bool allowruntimepod:bool deletepodonrestart:bool streammethod verifysignature:bool",
}

var (
	kindSuffixes = map[string]valueKind{
		"": textValue, "bool": boolValue, "int": integerValue, "number": numberValue, "names": namesValue, "list": listValue, "map": mapValue,
	}
	// bareKeys names the key for which a value in place of an entry's keys stands.
	bareKeys = map[string]string{
		"node": "id", "log-level": "level", "work-signing": "privatekey", "work-verification": "publickey",
		"tcp-listener": "port", "udp-listener": "port", "ws-listener": "port",
		"tcp-peer": "address", "udp-peer": "address", "ws-peer": "address",
	}
	singleEntries = []string{"node", "log-level", "trace", "local-only", "work-signing", "work-verification"}
	// oneOffActions are in Receptor's help too, but it runs them alone and exits.
	oneOffActions = regexp.MustCompile(`^(cert-.*|version|help|config|bash-completion)$`)
)

// keysOf returns the keys of a kind of entry, or nil if there is no such kind.
func keysOf(kind string) map[string]key {
	words, known := knownEntries[kind]
	if !known {
		return nil
	}
	keys := map[string]key{}
	for word := range strings.FieldsSeq(words) {
		word, required := strings.CutPrefix(word, "!")
		name, suffix, _ := strings.Cut(word, ":")
		keys[name] = key{kindSuffixes[suffix], required}
	}
	return keys
}
