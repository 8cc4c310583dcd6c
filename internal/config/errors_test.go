package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	oneRoute  = "routes:\n  - host: a.example\n    backends: [hop]\n"
	openRelay = oneRoute + "    relay:\n      cert: relay.crt\n      key: relay.key\n"
	oneRelay  = openRelay + "      client_ca: ca.crt\n"
	wsFirst   = "listeners: {address: 80, protocol: ws}\n"
)

// mistakes holds files with one mistake each, and what the error says after the file's name.
var mistakes = []struct{ text, want string }{
	{"", ": the file is empty"},
	{"\ufeff# nothing\n---\n", ": the file is empty"},
	{"\x7fELF\x02\x01", ":1: the control character U+007F"},
	{oneRoute + "\x00\x00", ":4: the control character U+0000"},
	{"just words", `:1: expected keys such as "listeners: ..."`},
	{oneRoute + "---\n" + oneRoute, ":5: a second YAML document"},

	{"routes:\n  - host: *.example.com\n    backends: hop\n", ":2: host: not valid YAML or JSON: ...put a value that starts with * in quotes"},
	{oneRoute + "  - host: *\n    backends: hop\n", ":4: host: not valid...starts with * in quotes"},
	{"listeners:\n  - address: [::1]:443\n" + oneRoute, ":2: address: not valid...starts with [ or : in quotes"},
	{oneRoute + "\tbalance: failover\nlimits:\n", ":4: balance: not valid...not tabs"},
	{oneRoute + "  - host: b\n    backends: hop\n   balance: failover\n\n# x\nlimits:\n", ":6: balance: not valid...check the indentation"},
	{oneRoute + "  - host: b\n    backends: [hop\n  - host: c\n", ":5: backends: not valid...closing bracket"},
	{oneRoute + "  - host: \"b\n    backends: hop\n", ":4: not valid YAML or JSON: a quote is never closed"},
	{oneRoute + "limits: *nowhere\ntimeouts:\n", ":4: limits: not valid...unknown anchor"},
	{"{\n \"routes\": [\n  {\"host\": \"a\",\n   \"balance\": \"failover\"\n   \"backends\": \"b\"}]}", ":4: balance: not valid...a comma"},
	{"{\n // why\n \"routes\": []}", ":2: not valid YAML or JSON: a comment starts with #"},
	{"{\"limits\": {}, // why\n \"routes\": []}", ":1: not valid YAML or JSON: a comment starts with #"},
	{"```yaml\n" + oneRoute + "```\n", ":1: not valid...code fence"},
	{"listeners:\n\t- address: \":443\"\n", ":2: address: not valid...not tabs"},

	{"rutes: []", `:1: unknown key "rutes"; did you mean "routes"?`},
	{"listen: 443", `:1: unknown key "listen"; did you mean "listeners"?`},
	{"routes:\n  - host: a\n    backend: hop\n", `:3: routes[0]: unknown key "backend"; did you mean "backends"?`},
	{oneRoute + "    allow-from: 10.0.0.1\n", `:4: routes[0]: unknown key "allow-from"; did you mean "allow_from"?`},
	{"timeouts:\n  idel: 1h\n", `:2: timeouts: unknown key "idel"; did you mean "idle"?`},
	{"{\"limits\": {\n\"zzz\": 1}}", `:2: limits: unknown key "zzz"; a key under "limits" is one of max_connections,`},
	{"log_level: debug", `:1: unknown key "log_level"; that is set by the flag --log-level`},
	{oneRoute + "allow_from: 10.0.0.1\n", `:4: the key "allow_from" is in the wrong place: it belongs in an entry of "routes"`},
	{oneRoute + "    client_ca: ca.crt\n", `:4: routes[0]: the key "client_ca" is in the wrong place...a route's "relay" or under "tunnel"`},
	{oneRoute + "    drian: 1s\n", `:4: routes[0]: unknown key "drian"; did you mean "drain", which belongs under "timeouts"?`},
	{"spare: &unused 1\n", `:1: unknown key "spare"`},
	{oneRoute + "Routes: []\n", `:4: the key "routes" is given twice, first on line 1`},
	{oneRoute + "    host: b\n", `:4: routes[0]: the key "host" is given twice, first on line 2`},
	{oneRoute + "  - host: A.example.\n    backends: hop\n", ":4: routes[1].host: duplicate host: a.example already has a route on line 2"},

	{"routes:\n  - backends: hop\n", `:2: routes[0]: the key "host" is missing`},
	{"routes:\n  - {host: a, backends: []}\n", ":2: routes[0].backends: a route needs at least one backend"},
	{"routes:\n  - {host: [a, b], backends: hop}\n", ":2: routes[0].host: expected a single value, but found a list"},
	{"routes:\n  - {host: “a”, backends: hop}\n", ":2: routes[0].host: ...typographic quotes"},
	{"routes:\n  - {host: b\xfccher, backends: hop}\n", ":2: routes[0].host: ...save the file as UTF-8"},
	{"routes:\n  - {host: !env HOST, backends: hop}\n", `:2: routes[0].host: the tag "!env"`},
	{"routes:\n  - {host: \"wss://a/mesh\", backends: hop}\n", ":2: routes[0].host: ...has a path"},
	{"routes:\n  - {host: \"a\\e[2J\", backends: hop}\n", `:2: routes[0].host: host "a\x1b[2J"`},
	{"routes:\n  - host: a\n    backends:\n      - hop\n      - hop:99999\n", ":5: routes[0].backends: ...the port must be"},
	{"routes:\n  - {host: a, backends: \"wss://hop\"}\n", ":2: routes[0].backends: ...add the port"},
	{"routes:\n  - {host: a, backends: \"ws://hop:80\"}\n", ":2: routes[0].backends: ...does not speak TLS"},
	{oneRoute + "    balance: round_robin\n", `:4: routes[0].balance: "round_robin" is not one of failover or least_connections`},
	{oneRoute + "    send_proxy: true\n", ":4: routes[0].send_proxy: ...v1, v2 or none"},
	{oneRoute + "    allow_from: 10.0.0.0/33\n", ":4: routes[0].allow_from: ...neither an IP address nor a network"},
	{oneRoute + "    allow_from: []\n", ":4: routes[0].allow_from: the list is empty"},
	{oneRoute + "    allow_from:\n    # - 10.0.0.1\n", ":4: routes[0].allow_from: the list is empty"},
	{oneRoute + "    allow_from: [[], \",\"]\n", ":4: routes[0].allow_from: the list is empty"},
	{oneRoute + "    allow_from: \"\"\n", ":4: routes[0].allow_from: the value is missing"},

	{"listeners: []", ":1: listeners: the list is empty"},
	{"listeners: [localhost]", ":1: listeners[0]: ...write it as :port"},
	{"listeners:\n  - 443\n  - address: 127.0.0.1:443\n", ":3: listeners[1].address: 127.0.0.1:443 is taken by the listener on :443"},
	{"listeners:\n  - address: 443\n    trust_forwarded_from: 10.0.0.1\n", ":3: listeners[0].trust_forwarded_from: only a listener with"},

	{openRelay, `:4: routes[0].relay: without "client_ca"...allow_unauthenticated: true`},
	{"listeners: {address: 80, protocol: sw}\n" + oneRoute + "    relay: {allow_unauthenticated: true}\n", ":1: listeners[0].protocol"},
	{oneRoute + "    relay: true\n", ":4: routes[0].relay: expected keys"},
	{wsFirst + oneRoute + "    relay:\n", `:5: routes[0].relay: give "cert"...allow_unauthenticated: true`},
	{oneRoute + "    relay: {cert: relay.crt, client_ca: ca.crt}\n", `:4: routes[0].relay: the key "key" is missing`},
	{wsFirst + oneRoute + "    relay: {allow_unauthenticated: true, backend_cert: relay.crt}\n", `:5: routes[0].relay: the key "backend_key" is missing`},
	{oneRelay + "      allow_nodes: []\n", ":8: routes[0].relay.allow_nodes: the list is empty"},
	{oneRelay + "      deny_nodes: \"exec-[\"\n", ":8: routes[0].relay.deny_nodes: ...nor a pattern"},
	{oneRelay + "      backend_ca: gone.crt\n", ":8: routes[0].relay.backend_ca: cannot read ...gone.crt"},
	{oneRelay + "      backend_ca: .\n", ":8: routes[0].relay.backend_ca: ...is a folder"},
	{oneRelay + "      backend_key: |\n        -----BEGIN PRIVATE KEY-----\n", ":8: routes[0].relay.backend_key: this is PEM data"},
	{strings.Replace(oneRelay, "[hop]", "tcp://hop:1", 1), ":3: routes[0].backends: ...disagrees with the relay's backend_protocol"},
	{"tunnel: {cert: relay.crt, key: relay.key}", `:1: tunnel: the key "client_ca" is missing`},

	{"timeouts:\n  idle: 30\n", `:2: timeouts.idle: "30" needs a unit: write 30s`},
	{"timeouts:\n  hello: 0s\n", ":2: timeouts.hello: it must be more than zero"},
	{"timeouts:\n  drain: -1s\n", ":2: timeouts.drain: ...negative"},
	{"timeouts:\n  drain:\n", ":2: timeouts.drain: the value is missing"},
	{"limits:\n  max_connections: -1\n", ":2: limits.max_connections: ...not a whole number"},
	{"x-a: &a {<<: *a}\n", ":1: the alias \"a\" is inside its own anchor"},
}

// mentions checks that text has each part of want, which "..." separates, in order.
func mentions(t *testing.T, text, want string) {
	t.Helper()
	rest := text
	for part := range strings.SplitSeq(want, "...") {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Errorf("\n got %s\nwant %s", text, want)
			return
		}
	}
}

func TestEachMistakeIsNamedOnce(t *testing.T) {
	path := configPath(t)
	for _, mistake := range mistakes {
		_, err := parseFile(path, "", []byte(mistake.text))
		message := fmt.Sprint(err)
		mentions(t, message, path+mistake.want)
		if strings.Contains(message, "\n") {
			t.Errorf("one mistake gave several errors:\n%s", message)
		}
	}
}

func TestSeveralMistakesAreNamedTogether(t *testing.T) {
	_, err := parseFile("f", "", []byte("routes:\n  - {host: a b, backends: hop}\n  - {host: c}\ntimeouts: {idle: soon}\n"))
	mentions(t, fmt.Sprint(err), "f:2: routes[0].host...\nf:3: routes[1]...\nf:4: timeouts.idle")

	_, err = parseFile("f", "", []byte("routes:\n"+strings.Repeat("  - {}\n", 1000)))
	equal(t, strings.Count(fmt.Sprint(err), "\n"), maxErrors)
}

// aliasTower returns levels lists, each of width aliases of the one before.
func aliasTower(levels, width int) string {
	text := "x-0: &a0 [hop]\n"
	for i := range levels {
		text += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), width))
	}
	return text + fmt.Sprintf("routes: {host: a, backends: *a%d}\n", levels)
}

func TestLimits(t *testing.T) {
	mustParse(t, "f", aliasTower(maxAliasDepth-1, 1))
	for want, text := range map[string]string{
		"aliases deeper than the limit of 32":                 aliasTower(maxAliasDepth, 1),
		"aliases expanded...limit of 5000000 values":          aliasTower(12, 9),
		"nested deeper than the limit of 100":                 "routes: " + strings.Repeat("[", 200) + strings.Repeat("]", 200),
		"exceeded max depth":                                  strings.Repeat("[", 100_000),
		"limit of 4000000 lines and list items":               strings.Repeat(",", maxFileItems+1),
		"host: the value is longer than the limit of 4096":    "routes: {backends: b, host: " + strings.Repeat("a", 5000) + "}",
		"backends: the list is longer than the limit of 1024": aliasTower(2, 40),
		"listeners: the list is longer than the limit of 256": "listeners: [" + strings.Repeat("0,", 257) + "]",
	} {
		_, err := parseFile("f", "", []byte(text))
		mentions(t, fmt.Sprint(err), want)
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := t.TempDir()
	huge := filepath.Join(dir, "huge")
	writeFile(t, huge, "")
	if err := os.Truncate(huge, maxFileSize+1); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		huge:                       ": the file is larger than the limit of 64 MiB",
		dir:                        ": cannot read the config file: ",
		filepath.Join(dir, "gone"): ": cannot read the config file: ",
	} {
		_, err := readFile(path, "")
		mentions(t, fmt.Sprint(err), path+want)
	}
}
