package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestSpellingsOfNGINXAndHAProxyNeverPassUnnoticed(t *testing.T) {
	route := func(keys string) string { return "routes: [{" + keys + "}]" }
	for text, want := range map[string]string{
		route(`host: default, backends: hop`):                        `write "*"`,
		route(`host: _, backends: hop`):                              `write "*"`,
		route(`host: .example.com, backends: hop`):                   `host ".example.com"`,
		route(`host: "~^mesh", backends: hop`):                       `host "~^mesh"`,
		route(`host: "mesh.*", backends: hop`):                       `host "mesh.*"`,
		route(`host: a, backends: [hop-a, "hop-b:27199 backup"]`):    "list a standby last",
		route(`host: a, backends: "server hop-b backup;"`):           `"server" is taken as one more backend`,
		route(`host: a, backends: "hop down"`):                       `"down" is taken`,
		route(`host: a, backends: "hop weight=5"`):                   `"weight=5"`,
		route(`host: a, backends: "hop max_fails=3"`):                `"max_fails=3"`,
		route(`host: a, backends: "hop:27199 check send-proxy-v2"`):  `"send-proxy-v2" is taken`,
		route(`host: a, backends: hop, balance: leastconn`):          "least_connections",
		route(`host: a, backends: hop, allow_from: all`):             "neither an IP address nor a network",
		route(`host: a, proxy_pass: hop`):                            "backends",
		route(`host: a, backends: hop, deny: 10.0.0.0/8`):            "allow_from",
		`listeners: ["443 proxy_protocol"]`:                          "write it as :port",
		`listeners: [":443 accept-proxy"]`:                           "the port must be a number",
		`timeouts: {proxy_timeout: 1h}`:                              `unknown key "proxy_timeout"`,
		route(`host: a, backends: [primary, backup]`):                "",
		route(`host: default.example.com, backends: "main, backup"`): "",
	} {
		settings, err := parseFile("f", "", []byte(text))
		var said string
		if err != nil {
			said = err.Error()
		} else {
			said = strings.Join(settings.inputWarnings, "\n")
		}
		if !strings.Contains(said, want) || want == "" && said != "" {
			t.Errorf("%s: got %q, want %q", text, said, want)
		}
	}
	warnings := strings.Join(must.Get(Load(&Flags{Routes: splitRoutes("default=hop:27199 backup")})).Warnings, "\n")
	if !strings.Contains(warnings, `write "*"`) || !strings.Contains(warnings, "list a standby last") {
		t.Errorf("the flag's warnings are %q", warnings)
	}
}

func TestBaseDirFindsTheFilesOfADraft(t *testing.T) {
	home, draft := filepath.Dir(configPath(t)), filepath.Join(t.TempDir(), "source")
	writeFile(t, draft, "tunnel: {cert: relay.crt, key: relay.key, client_ca: ca.crt}")
	if _, err := Load(&Flags{Config: draft}); err == nil {
		t.Error("the draft's own folder has no such files")
	}
	equal(t, must.Get(Load(&Flags{Config: draft, BaseDir: home})).Tunnel.Key, filepath.Join(home, "relay.key"))
}

func TestARelayIsAlwaysAMesh(t *testing.T) {
	_, err := parseFile(configPath(t), "", []byte("routes: [{host: a, backends: b, mesh: false, relay: {cert: relay.crt, key: relay.key, client_ca: ca.crt}}]"))
	if err == nil || !strings.Contains(err.Error(), "only Receptor") {
		t.Errorf("got %v", err)
	}
}
