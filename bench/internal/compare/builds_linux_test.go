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
	t.Setenv("PATH", filepath.Dir(modular))

	if got := must.Get(findBuilds(nil))[nginx]; got.version != "0.1.2" || got.streamModule() != "load_module /m/ngx_stream_module.so;" {
		t.Errorf("from PATH, got %+v", got)
	}
	builds := must.Get(findBuilds([]string{"nginx=" + whole, "haproxy=" + program("other", "HAProxy version 0.5-dev7-abc 2026/01/02")}))
	if got := builds[nginx]; got.version != "0.3.4" || got.streamModule() != "" {
		t.Errorf("from the flag, got %+v", got)
	}
	if got := builds[haproxy].version; got != "0.5-dev7" {
		t.Errorf("HAProxy's version is %q", got)
	}
	for _, bad := range []string{"nginx", "envoy=" + whole, "nginx=" + unfit, "nginx=" + whole + "-missing"} {
		if _, err := findBuilds([]string{bad}); !errors.Is(err, errBadPeer) || !strings.Contains(err.Error(), bad) {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
