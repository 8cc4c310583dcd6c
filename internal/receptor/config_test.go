package receptor

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/meshgate/meshgate/internal/testkit"
)

func readSample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func readConfig(t *testing.T, text string) *Config {
	t.Helper()
	config, err := ReadConfig(testkit.WriteFile(t, t.TempDir(), "receptor.conf", text))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestEveryFormOfTheConfigGivesTheSamePeers(t *testing.T) {
	credentials := Credentials{
		CA: "/etc/receptor/tls/ca/mesh-CA.crt", Cert: "/etc/receptor/tls/exec-1.crt", Key: "/etc/receptor/tls/exec-1.key",
		FromConfig: true, name: "mesh", NodeID: "exec-1", MinTLS13: true,
	}
	want := []Peer{
		{URL: &url.URL{Scheme: "wss", Host: "mesh.example.com:443"}, Header: http.Header{"X-Site": {"east"}}, Credentials: credentials},
		{URL: &url.URL{Scheme: "tls", Host: "hop.example.com:27199"}, Credentials: credentials},
	}
	sample := readSample(t, "receptor.conf")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"list":        sample,
		"version 2":   readSample(t, "receptor-v2.conf"),
		"BOM, CRLF":   "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":      utf16,
		"letter case": strings.NewReplacer("rootcas", "RootCAs", "ws-peer", "WS-Peer", "mesh.example", "MESH.Example", "true", "Yes").Replace(sample),
		"bare values": strings.Replace(sample, "- node:\n    id: exec-1", "- trace\n- node: exec-1", 1),
		"merge key":   strings.NewReplacer("- ws-peer:", "- ws-peer: &peer", "    tls: mesh\n    redial", "    <<: *peer\n    extraheader:\n    redial").Replace(sample),
	} {
		if got := readConfig(t, text).Peers; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v", name, got)
		}
	}
}

func TestABadConfigIsRefusedWithItsCause(t *testing.T) {
	bomb := "- node: &a0 {id: x}\n"
	for _, level := range []string{"01", "12", "23", "34", "45", "56", "67"} {
		bomb += "- node: &a" + level[1:] + " {<<: [" + strings.Repeat("*a"+level[:1]+",", 20) + "]}\n"
	}
	for text, want := range map[string]string{
		"":                             "the file is empty",
		"- node:\n    id:\u00a0exec":   "line 2: a no-break space",
		"- node:\n\tid: exec":          "line 2: not valid YAML or JSON: found character that cannot start any token; indent with spaces",
		"```yaml\n- node: exec\n```":   "line 1: not valid YAML or JSON: found character that cannot start any token; remove the Markdown code fence",
		"just words":                   "line 1: expected a list",
		"- ws-peer: [":                 "line 1",
		"- ws-peer:":                   "line 1: ws-peer: it has no address",
		"- ws-peer: mesh.example.com":  "must start with wss://",
		"- tcp-peer: hop":              "is not HOST:PORT",
		"- ws-peer: {address: [a, b]}": "expected a single value",
		"\n- ws-peer: {address: 'wss://a', tls: mseh}":             `line 2: no tls-client is named "mseh"`,
		`- ws-peer: {address: 'wss://a', extraheader: "a:b\nc:d"}`: "extraheader must be one header",
		"- tls-client: {name: a, cert: a.crt}":                     "both cert and key",
		"- tls-client: {name: a, mintls13: maybe}":                 "expected true or false",
		"- tls-client: {name: a, pinnedservercert: [abcd]}":        "SHA-256 or SHA-512",
		"- node: &self {<<: *self}":                                "inside its own anchor",
		bomb:                                                       "more than the limit of 200000 values",
		strings.Repeat("- ws-peer: wss://a.example\n", maxPeers+1): "more than 256 peers",
		strings.Repeat("#", maxConfigSize+1):                       "larger than 1 MiB",
	} {
		_, err := ReadConfig(testkit.WriteFile(t, t.TempDir(), "receptor.conf", text))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "receptor.conf") {
			t.Errorf("%.60q: got %v, want the file's name and %q", text, err, want)
		}
	}
}

func TestAURLBorrowsTheNodesSettings(t *testing.T) {
	config := readConfig(t, readSample(t, "receptor.conf"))
	for address, wantHeader := range map[string]string{"mesh.example.com": "east", "other.example.com": ""} {
		peer, err := config.PeerFor(mustParse(t, address))
		if err != nil || peer.URL.Host != address || peer.NodeID != "exec-1" || peer.Header.Get("X-Site") != wantHeader {
			t.Errorf("%s: got %#v, %v", address, peer, err)
		}
	}
	_, err := readConfig(t, "[{tls-client: a}, {tls-client: b}]").PeerFor(mustParse(t, "mesh.example.com"))
	if err == nil || !strings.Contains(err.Error(), `"a", "b"`) {
		t.Errorf("with two tls-clients and no peer: got %v", err)
	}
}

func TestARelativePathIsFoundBesideTheConfig(t *testing.T) {
	config, err := parseConfig([]byte("- tls-client: {name: a, rootcas: ca.crt}"), filepath.Join("etc", "receptor.conf"))
	if err != nil || config.clients["a"].CA != filepath.Join("etc", "ca.crt") {
		t.Errorf("got %#v, %v", config, err)
	}
}

func TestParseURL(t *testing.T) {
	for text, want := range map[string]string{
		"wss://mesh.example.com":           "mesh.example.com:443",
		" WSS://Mesh.Example.com:8443/ \n": "mesh.example.com:8443",
		"mesh.example.com":                 "mesh.example.com:443",
		"https://bücher.example":           "xn--bcher-kva.example:443",
		"ws://mesh.example.com.":           "mesh.example.com.:80",
		"tls://hop":                        "hop:27199",
		"2001:db8::7":                      "[2001:db8::7]:443",
		"wss://[2001:db8::7]:1":            "[2001:db8::7]:1",
	} {
		if got := (Peer{URL: mustParse(t, text)}).HostPort(); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{"", "wss://", "udp://hop", "wss://a:0", "wss://a:99999", "wss://*.a", "wss://a b", "wss://me:secret@a", "wss://me:secret@a b"} {
		if _, err := ParseURL(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// touchesMachine matches the keys whose values are looked up, or written to.
var touchesMachine = regexp.MustCompile(`(?i)bindaddr|tcplisten|filename|work|\\`)

func FuzzConfig(f *testing.F) {
	f.Add([]byte(readSample(f, "receptor.conf")))
	f.Add([]byte(readSample(f, "receptor-v2.conf")))
	f.Add([]byte("[{ws-peer: &a {address: 'ws://a'}}, {tcp-peer: {<<: *a, address: 'b:1'}}]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		config, err := parseConfig(text, "receptor.conf")
		if err != nil {
			return
		}
		if !touchesMachine.Match(text) {
			config.Check(newestKnown, nil)
		}
		for _, peer := range config.Peers {
			if _, err := ParseAddress(peer.HostPort()); err != nil {
				t.Errorf("accepted a peer that cannot be dialled: %v", err)
			}
		}
	})
}

func FuzzParseURL(f *testing.F) {
	f.Add("wss://Mesh.example.com:443/path?q#f")
	f.Add("[fe80::1%25eth0]:1")
	f.Fuzz(func(t *testing.T, text string) {
		u, err := ParseURL(text)
		if err != nil {
			return
		}
		if _, err := ParseAddress(Peer{URL: u}.HostPort()); err != nil || strings.ContainsAny(u.Host+u.RequestURI(), "\r\n") {
			t.Errorf("%q became %q: %v", text, u, err)
		}
	})
}

func mustParse(t testing.TB, text string) *url.URL {
	t.Helper()
	u, err := ParseURL(text)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func TestTheKnownEntriesAreReceptors(t *testing.T) {
	for _, program := range []string{"receptor", "receptor-1.5"} {
		path := testkit.Program(t, program)
		if release := AskRelease(t.Context(), path); release == (Release{}) {
			t.Errorf("the version of %s was not understood", program)
		}
		help, _ := exec.Command(path, "--help").Output() // Some versions exit 1 after the help.
		entries := parseHelp(string(help))
		for kind, keys := range entries {
			if !reflect.DeepEqual(keys, keysOf(kind)) {
				t.Errorf("%s takes %v for %s, not %v", program, keys, kind, keysOf(kind))
			}
		}
		if len(entries) != len(knownEntries) {
			t.Errorf("%s has %d entries, not %d", program, len(entries), len(knownEntries))
		}
	}
}

var (
	helpEntry = regexp.MustCompile(`^ {3}--([\w-]+)`)
	helpKey   = regexp.MustCompile(`^ {6}(\w+)=<(\[\]|JSON list|JSON dict|u?int|float|bool|string)?`)
	helpKinds = map[string]valueKind{
		"[]": namesValue, "JSON list": listValue, "JSON dict": mapValue,
		"int": integerValue, "uint": integerValue, "float": numberValue, "bool": boolValue, "string": textValue,
	}
)

func parseHelp(help string) map[string]map[string]key {
	entries, keys := map[string]map[string]key{}, map[string]key{}
	for line := range strings.Lines(help) {
		if entry := helpEntry.FindStringSubmatch(line); entry != nil {
			keys = map[string]key{}
			if !oneOffActions.MatchString(entry[1]) {
				entries[entry[1]] = keys
			}
		} else if found := helpKey.FindStringSubmatch(line); found != nil {
			keys[strings.ToLower(found[1])] = key{helpKinds[found[2]], strings.Contains(line, "(required)")}
		}
	}
	return entries
}
