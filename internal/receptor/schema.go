package receptor

import (
	"context"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// Release holds what one release of Receptor takes: its entries, and their keys.
type Release struct {
	entries map[string]map[string]key
	// certain is true if it came from the installed Receptor.
	certain bool
}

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

// knownEntries is what Receptor 1.4.9 takes. A key is text unless it has a
// suffix from kindSuffixes, and a leading ! makes it required.
var knownEntries = map[string]string{
	"node": "id datadir firewallrules:list maxidleconnectiontimeout receptorkubesupportreconnect receptorkubeclientsetqps " +
		"receptorkubeclientsetburst receptorkubeclientsetratelimiter",
	"local-only":         "local:bool",
	"log-level":          "level",
	"trace":              "",
	"control-service":    "service filename permissions:int tls tcplisten tcptls",
	"tls-server":         "!name !cert !key requireclientcert:bool clientcas pinnedclientcert:names skipreceptornamescheck:bool mintls13:bool",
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
		"tcp-listener": "port", "udp-listener": "port", "ws-listener": "port", "tcp-peer": "address", "udp-peer": "address", "ws-peer": "address",
	}
	singleEntries = []string{"node", "log-level", "trace", "local-only", "work-signing", "work-verification"}
	// oneOffActions are in Receptor's help too, but it runs them alone and exits.
	oneOffActions = regexp.MustCompile(`^(cert-.*|version|help|config|bash-completion)$`)
)

func builtInSchema() Release {
	s := Release{entries: map[string]map[string]key{}}
	for entry, keys := range knownEntries {
		s.entries[entry] = map[string]key{}
		for word := range strings.FieldsSeq(keys) {
			word, required := strings.CutPrefix(word, "!")
			name, suffix, _ := strings.Cut(word, ":")
			s.entries[entry][name] = key{kindSuffixes[suffix], required}
		}
	}
	return s
}

// AskRelease asks a receptor program what it takes, and falls back on what is built in.
func AskRelease(ctx context.Context, program string) Release {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	command := exec.CommandContext(ctx, program, "--help")
	command.WaitDelay = time.Second
	help, _ := command.Output() // Some versions exit 1 after the help.
	if s := parseHelp(string(help)); ctx.Err() == nil && len(s.entries["node"]) > 0 && len(s.entries["ws-peer"]) > 0 {
		return s
	}
	return builtInSchema()
}

var (
	helpEntry = regexp.MustCompile(`^ {3}--([\w-]+)`)
	helpKey   = regexp.MustCompile(`^ {6}(\w+)=<(\[\]|JSON list|JSON dict|u?int|float|bool|string)?`)
	helpKinds = map[string]valueKind{
		"[]": namesValue, "JSON list": listValue, "JSON dict": mapValue,
		"int": integerValue, "uint": integerValue, "float": numberValue, "bool": boolValue, "string": textValue,
	}
)

// parseHelp leaves the kind of a key empty if it has a type that is new to us.
func parseHelp(help string) Release {
	s, keys := Release{entries: map[string]map[string]key{}, certain: true}, map[string]key{}
	for line := range strings.Lines(help) {
		if entry := helpEntry.FindStringSubmatch(line); entry != nil {
			if keys = (map[string]key{}); !oneOffActions.MatchString(entry[1]) {
				s.entries[entry[1]] = keys
			}
		} else if found := helpKey.FindStringSubmatch(line); found != nil {
			keys[strings.ToLower(found[1])] = key{helpKinds[found[2]], strings.Contains(line, "(required)")}
		}
	}
	return s
}
