package doctor

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/receptor"
	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestRootChecksWithTheRunningNodesUserAndPath(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("skipped: only root can be another user")
	}
	const nobody = 65534
	ca := testkit.NewCA(t, "mesh CA")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "127.0.0.1")})
	for _, test := range []struct{ path, rootsOwn, cause string }{
		{"/usr/bin:/bin", "", ""},
		{"/opt/none", "", `"cat" is not on the PATH "/opt/none"`},
		{"/usr/bin:/bin", "data", "the datadir cannot be written"},
		{"/usr/bin:/bin", "node.key", "the key of a tls-client cannot be read"},
		{"/usr/bin:/bin", "work.pub", "the public key for signed work cannot be used"},
	} {
		file := configCase{}.write(t, ca, "exec", hop.Addr)
		dir := filepath.Dir(file)
		must.Succeed(t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
		for _, name := range append(must.Get(filepath.Glob(dir+"/*")), dir) {
			must.Succeed(t, os.Chmod(name, 0o700))
			if filepath.Base(name) != test.rootsOwn {
				must.Succeed(t, os.Chown(name, nobody, nobody))
			}
		}
		// A shell that waits for its input stands in for the service.
		node := exec.Command("sh", "-s", "--", "-c", file)
		node.Args[0], node.Env, node.Dir = "/usr/bin/receptor", []string{"PATH=" + test.path}, "/"
		node.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		input := must.Get(node.StdinPipe())
		must.Succeed(t, node.Start())
		var said string
		var ok bool
		testkit.Eventually(t, "the node to be seen", func() bool {
			said, ok = examine(t, file, receptor.Release{})
			return !strings.Contains(said, "no Receptor is seen")
		})
		if ok != (test.cause == "") || !strings.Contains(said, test.cause) || test.rootsOwn != "" && !strings.Contains(said, "65534") {
			t.Errorf("%+v: got\n%s", test, said)
		}
		input.Close()
		must.Succeed(t, node.Wait())
	}
}
