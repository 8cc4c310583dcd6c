package compare

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestBuildsComeFromPathAndFromTheFlag(t *testing.T) {
	program := func(name, about string) string {
		path := filepath.Join(t.TempDir(), name)
		must.Succeed(t, os.WriteFile(path, []byte("#!/bin/sh\necho '"+about+"'\n"), 0o755))
		return path
	}
	const preread = " --with-stream_ssl_preread_module"
	modular := program("nginx", "nginx/0.1.2 --modules-path=/m --with-stream=dynamic"+preread)
	whole, unfit := program("nginx", "nginx/0.3.4 --with-stream"+preread), program("nginx", "nginx/0.5.6")
	t.Setenv("PATH", filepath.Dir(modular)+":"+filepath.Dir(unfit))

	builds, err := findPeers([]string{"nginx=" + modular, "nginx=" + whole, "haproxy=" + program("other", "HAProxy version 0.5-dev7-abc 2026/01/02")})
	must.Succeed(t, err)
	modules := map[string]string{}
	for _, b := range builds[nginx] {
		if strings.HasPrefix(b.version, "0.") { // The machine may have one of its own.
			modules[b.column] = nginxStreamModule(b)
		}
	}
	if module, found := modules["NGINX 0.3.4"]; len(modules) != 2 || !found || module != "" || modules["NGINX 0.1.2"] != "load_module /m/ngx_stream_module.so;" {
		t.Errorf("got %q", modules)
	}
	if got := builds[haproxy][len(builds[haproxy])-1].version; got != "0.5-dev7" {
		t.Errorf("HAProxy's version is %q", got)
	}
	for _, bad := range []string{"nginx", "envoy=" + whole, "nginx=" + unfit, "nginx=" + whole + "-missing"} {
		if _, err := findPeers([]string{bad}); !errors.Is(err, errBadPeer) || !strings.Contains(err.Error(), bad) {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
