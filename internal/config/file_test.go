package config

import (
	"encoding/json"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/proxy"
)

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// configPath names a config file in a new folder, beside the files that the samples name.
func configPath(t testing.TB) string {
	dir := t.TempDir()
	for _, name := range []string{"relay.crt", "relay.key", "ca.crt"} {
		writeFile(t, filepath.Join(dir, name), "")
	}
	return filepath.Join(dir, "gate.yaml")
}

func mustParse(t *testing.T, path, text string) *Settings {
	t.Helper()
	settings, err := parseFile(path, "", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func networks(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func fullSample() string { return string(must.Get(os.ReadFile("testdata/full.yaml"))) }

func TestEveryKey(t *testing.T) {
	path := configPath(t)
	in := func(name string) string { return filepath.Join(filepath.Dir(path), name) }
	crt, key, ca := in("relay.crt"), in("relay.key"), in("ca.crt")
	got := mustParse(t, path, fullSample())

	equal(t, got.Proxy, proxy.Config{
		Listeners: []proxy.Listener{
			{Address: ":443", AcceptProxyFrom: networks("10.0.0.0/8"), CongestionControl: "system"},
			{Address: "127.0.0.1:8080", Plaintext: true, TrustForwardedFrom: networks("10.1.0.0/16")},
		},
		Routes: []proxy.Route{
			{
				Host: "mesh.example.com", Backends: []string{"hop-a:27200", "hop-b:27199"}, LeastConnections: true,
				AllowFrom: networks("203.0.113.0/24", "2001:db8::7/128"), SendProxy: 2, Source: "file",
			},
			{Host: "relay.example.com", Backends: []string{"hop-c:27199"}, Source: "file"},
			{Host: "*.lb.example.com", Backends: []string{"hop-d:27199"}, AllowPlaintext: true, Source: "file"},
		},
		Timeouts: proxy.Timeouts{
			Hello: time.Second, Dial: 2 * time.Second, BackendReply: 4 * time.Second,
			Idle: 5 * time.Minute, HalfClose: 6 * time.Second, Drain: 7 * time.Second, TransferDrain: 4 * time.Minute, Unresponsive: 45 * time.Second,
		},
		Limits: proxy.Limits{MaxConnections: 1000, MaxConnectionsPerSource: 20, NewConnectionsPerSource: 3},
	})
	equal(t, got.Relays, map[string]Relay{
		"relay.example.com": {
			Cert: crt, Key: key, ClientCA: ca, AllowNodes: []string{"Exec-*"}, DenyNodes: []string{"Exec-7"},
			BackendProtocol: "wss", BackendCA: ca, BackendCert: crt, BackendKey: key,
		},
		"*.lb.example.com": {
			AllowUnauthenticated: true, BackendProtocol: "tls", BackendServerName: "hop", BackendCA: ca, BackendCert: crt, BackendKey: key,
		},
	})
	equal(t, got.Tunnel, &Tunnel{Address: ":8443", Cert: crt, Key: key, ClientCA: ca})
	equal(t, got.inputWarnings, nil)
}

func TestTheChangelogConvertsWhatIsNoLongerRead(t *testing.T) {
	changelog := string(must.Get(os.ReadFile("../../CHANGELOG.md")))
	step := regexp.MustCompile(`(?m)^ *(.*iconv -f UTF-16LE .*)$`).FindStringSubmatch(changelog)[1]
	for _, test := range []struct {
		name string
		encoding.Encoding
	}{
		{"UTF-16LE", utf.UTF16(utf.LittleEndian, utf.IgnoreBOM)},
		{"UTF-16BE", utf.UTF16(utf.BigEndian, utf.IgnoreBOM)},
		{"UTF-32LE", utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)},
		{"UTF-32BE", utf32.UTF32(utf32.BigEndian, utf32.UseBOM)},
		{"UTF-32LE", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
		{"UTF-32BE", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	} {
		t.Run(test.name, func(t *testing.T) {
			path, clean := filepath.Join(filepath.Dir(configPath(t)), "meshgate.yaml"), "# café\n"+fullSample()
			writeFile(t, path, must.Get(test.NewEncoder().String(clean)))
			if _, err := readFile(path, ""); err == nil || !strings.Contains(err.Error(), "UTF-32") || !strings.Contains(err.Error(), "iconv") {
				t.Errorf("before the step: %v", err)
			}
			testkit.Program(t, "iconv")
			convert := exec.Command("sh", "-c", strings.Replace(step, "UTF-16LE", test.name, 1))
			convert.Dir = filepath.Dir(path)
			if output, err := convert.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, output)
			}
			equal(t, mustParse(t, path, string(must.Get(os.ReadFile(path)))), mustParse(t, path, clean))
		})
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	path, clean := configPath(t), fullSample()
	encode := func(e encoding.Encoding) string {
		return must.Get(e.NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n")))
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	var tree any
	if err := yaml.Unmarshal([]byte(clean), &tree); err != nil {
		t.Fatal(err)
	}
	compact := string(must.Get(json.Marshal(tree)))

	want := mustParse(t, path, clean)
	for name, text := range map[string]string{
		"BOM":               "\ufeff" + clean,
		"two BOMs":          "\ufeff\ufeff" + clean,
		"CRLF":              replace("\n", "\r\n"),
		"CR":                replace("\n", "\r"),
		"no final line end": strings.TrimSpace(clean),
		"DOS end of file":   clean + "\x1a",
		"trailing blanks":   replace("\n", " \t\n"),
		"lines of tabs":     replace("\n", "\n\t\n"),
		"UTF-16LE":          encode(utf.UTF16(utf.LittleEndian, utf.UseBOM)),
		"UTF-16BE":          encode(utf.UTF16(utf.BigEndian, utf.UseBOM)),
		"Latin-1 comment":   "# caf\xe9\n" + clean,
		"no-break spaces":   replace(" ", "\u00a0"),
		"comments":          replace("\n", " # why\n# more\n"),
		"document marks":    "---\n---\n" + clean + "...\n---\n",
		"indented":          "  " + replace("\n", "\n  "),
		"JSON":              compact,
		"JSON with tabs":    string(must.Get(json.MarshalIndent(tree, "", "\t"))),
		"JSON after a tab":  "\t" + compact,
		"JSON with escapes": strings.NewReplacer("/", `\/`, "mesh", `\u006desh`).Replace(compact),
		"upper-case keys":   regexp.MustCompile(`(?m)^[ -]*\w+:`).ReplaceAllStringFunc(clean, strings.ToUpper),
		"upper-case words":  replace("mesh.example.com", "MESH.Example.com.", "hop-", "HOP-", ": ws", ": WS", "v2", "V2", "least_connections", "Least-Connections", "true", "Yes", "5m", "5M"),
		"single values":     replace("[hop-c]", "hop-c", "[10.0.0.0/8]", "10.0.0.0/8", "[Exec-7]", "Exec-7"),
		"list in a string":  replace(`["hop-a:27200", hop-b]`, "hop-a:27200, hop-b, hop-b:27199"),
		"pasted URLs":       replace("mesh.example.com", "wss://mesh.example.com:443/", "relay.example.com", "relay.example.com:443", "hop-a:27200", "WSS://hop-a:27200", "[hop-d]", `"tcp://hop-d:27199"`),
		"bare ports":        replace(`":443"`, "443", `":8443"`, `"*:8443"`),
		"spelt-out values":  replace("1000", "1,000", "5m", "5 minutes", "0s", "0", "v2", "2", ": 20\n", `: "20"`+"\n"),
		"anchors": "x-a: &a [203.0.113.0/24]\nfiles: &files {cert: relay.crt, key: relay.key, client_ca: other.crt}\n" + replace(
			"[203.0.113.0/24,", "[*a,",
			"      cert: relay.crt\n      key: relay.key\n", "      <<: *files\n",
			"  cert: relay.crt\n  key: relay.key\n  client_ca: ca.crt\n", "  <<: [{client_ca: ca.crt}, *files]\n"),
	} {
		t.Run(name, func(t *testing.T) {
			if text == clean {
				t.Fatal("the variant is the clean file")
			}
			equal(t, mustParse(t, path, text), want)
		})
	}
}

func TestShortForms(t *testing.T) {
	got := mustParse(t, "gate.yaml", "listeners: 8443\nroutes:\n  host: BÜCHER.example\n  backends: ::1\ntimeouts:\nlimits:\n")
	equal(t, got.Proxy, proxy.Config{
		Listeners: []proxy.Listener{{Address: ":8443"}},
		Routes:    []proxy.Route{{Host: "xn--bcher-kva.example", Backends: []string{"[::1]:27199"}, Source: "file"}},
		Timeouts:  proxy.DefaultTimeouts(),
	})
}

func TestPathsStayBesideTheLinkToTheFile(t *testing.T) {
	link, target := configPath(t), filepath.Join(t.TempDir(), "gate.yaml")
	writeFile(t, target, fullSample())
	if err := os.Symlink(target, link); err != nil {
		t.Skipf("no symlinks here: %v", err)
	}
	equal(t, must.Get(readFile(link, "")).Tunnel.Cert, filepath.Join(filepath.Dir(link), "relay.crt"))
}
