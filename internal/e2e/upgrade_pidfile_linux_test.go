package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestThePIDFileIsRightAfterAnUpgradeOnAFullDisk(t *testing.T) {
	t.Parallel()
	dir := testkit.ShortDir(t)
	prefix := append([]string{"unshare", "--user", "--map-root-user", "--mount"}, serveShell("mount -t tmpfs -o size=64k small "+dir)...)
	if err := exec.Command(prefix[0], append(prefix[1:], "true")...).Run(); err != nil {
		t.Skipf("no mount namespace can be made here: %v", err)
	}
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Prefix: prefix, Args: []string{"--pid-file", dir + "/pid"}})
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/root%s/filler", gateway.PID(), dir), make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	serveExpect(t, gateway.Control("upgrade"), 0)
	pid := upgradeStatus(t, gateway).PID
	if text := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/root%s/pid", pid, dir))); string(text) != fmt.Sprintln(pid) {
		t.Errorf("process %d serves, and the file holds %q", pid, text)
	}
}

func TestAnUpgradeSaysWhenThePIDFileCannotBeWritten(t *testing.T) {
	t.Parallel()
	gateway := testkit.StartGateway(t, serveEchoRoute(t)...)
	conn := serveOpen(t, gateway.Addr(), serveHost)
	// No write to a file works now, as on a full disk that copies on write.
	must.Succeed(t, unix.Prlimit(gateway.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{}, nil))
	serveExpect(t, gateway.Control("upgrade"), 1, "upgraded to meshgate", "the pid file does not name the new process", gateway.PIDFile)
	testkit.Eventually(t, "the stale file to be gone", func() bool {
		_, err := os.Stat(gateway.PIDFile)
		return errors.Is(err, fs.ErrNotExist)
	})
	servePing(t, conn)
}
