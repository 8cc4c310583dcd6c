//go:build linux

package compat

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Every buffer on the streams' way is full as they move, and each byte is checked.
func TestLiveUpgradeAndRollbackOfASite(t *testing.T) {
	released, current := versions(t)
	r, dir, listen := startRig(t, current.binary), testkit.ShortDir(t), testkit.FreeAddr(t)
	link, socket, pidFile := filepath.Join(dir, "meshgate"), filepath.Join(dir, "site.sock"), filepath.Join(dir, "site.pid")
	must.Succeed(t, os.Symlink(released.binary, link))
	files := testkit.CertFiles(t, r.ca.Node("site"))
	s := testkit.Start(t, link, "connect", "--gateway", r.address, "--server-name", "gateway", "--listen", listen,
		"--ca", files.CA, "--cert", files.Cert, "--key", files.Key, "--control-socket", socket, "--pid-file", pidFile)
	testkit.Eventually(t, "the site to be ready", func() bool { return strings.Contains(s.Log(), "ready") })
	t.Cleanup(func() {
		pid := must.Get(strconv.Atoi(strings.TrimSpace(string(must.Get(os.ReadFile(pidFile))))))
		must.Succeed(t, syscall.Kill(pid, syscall.SIGKILL))
	})
	idle, finish := echo.Open(t, listen, echo.Host), echo.Streams(t, listen, 2)

	for _, next := range []version{current, current, released, current} {
		must.Succeed(t, os.Remove(link))
		must.Succeed(t, os.Symlink(next.binary, link))
		if answer := succeed(t, next.run(t, "upgrade", "--control-socket", socket)); !strings.Contains(answer, "moved 3 connections") {
			t.Fatal(answer)
		}
		echo.Ping(t, idle)
		for _, client := range []version{released, current} {
			if status := succeed(t, client.run(t, "status", "--control-socket", socket)); !strings.Contains(status, idle.LocalAddr().String()) {
				t.Errorf("%s status lacks the idle link:\n%s", client.binary, status)
			}
		}
	}
	finish()
}
