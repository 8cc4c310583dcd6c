package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func upgradeInstallScript(t *testing.T, link, script string) {
	t.Helper()
	serveWriteProgram(t, link, strings.NewReader("#!/bin/sh\n"+script+"\n"))
}

// upgradeExpectHarmless checks that a failed upgrade loses nothing, and that
// the next one works once the binary and the config are good again.
func upgradeExpectHarmless(t *testing.T, spoil func(gateway *testkit.Gateway, link string), want string) {
	t.Helper()
	if want == "hung" {
		testkit.Slow(t)
	}
	config := reloadRoutes(serveEcho(t, "127.0.0.1:0"), serveHost)
	gateway, link := upgradeGateway(t, testkit.GatewayOptions{Config: config})
	finish := serveStreams(t, gateway.Addr(), 2)
	spoil(gateway, link)
	serveExpect(t, gateway.Control("upgrade"), 1, "keeps serving", want)
	if gateway.PID() != gateway.Process.PID() {
		t.Errorf("the pid file names process %d", gateway.PID())
	}
	upgradeExpectOneProcess(t, gateway)
	serveOpen(t, gateway.Addr(), serveHost).Close()

	upgradeSwap(t, link, testkit.Binary(t))
	gateway.WriteConfig(config)
	serveExpect(t, gateway.Control("upgrade"), 0)
	finish()
}

func TestANewProcessThatNeverGetsReadyLosesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ script, want string }{
		"crashes":       {"kill -ABRT $$", "signal: aborted"},
		"exits at once": {"exit 0", "exit status 0"},
		// The inner shell stands for a child that would keep the sockets open.
		"hangs":          {`sh -c 'sleep 600; :' "$@"; :`, "hung"},
		"talks nonsense": {"echo nonsense >&3; sleep 600", "not meshgate's upgrade protocol"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			upgradeExpectHarmless(t, func(_ *testkit.Gateway, link string) { upgradeInstallScript(t, link, "ulimit -c 0; "+c.script) }, c.want)
		})
	}
	t.Run("is missing", func(t *testing.T) {
		t.Parallel()
		upgradeExpectHarmless(t, func(_ *testkit.Gateway, link string) { must.Succeed(t, os.Remove(link)) }, "no such file")
	})
	t.Run("finds the config cut short", func(t *testing.T) {
		t.Parallel()
		upgradeExpectHarmless(t, func(gateway *testkit.Gateway, _ string) { gateway.WriteConfig("timeouts: {}\n") }, "cut short")
	})
	t.Run("rejects the config", func(t *testing.T) {
		t.Parallel()
		upgradeExpectHarmless(t, func(gateway *testkit.Gateway, _ string) { gateway.WriteConfig("rootes: []\n") }, "rootes")
	})
}

// Alone, the new process is not killed before it has said all that it has to.
func TestANewProcessFailsInTheLogsFormat(t *testing.T) {
	t.Parallel()
	result := testkit.RunEnv(t, []string{"_MESHGATE_UPGRADE_FD=none"}, "--listen", "127.0.0.1:0", "--log-format", "json")
	serveExpect(t, result, 1, "cannot take over")
	if !json.Valid([]byte(result.Stderr)) {
		t.Errorf("the log is not one line of JSON: %s", result.Stderr)
	}
}

// upgradeInstallTap puts the real binary behind a tap on the upgrade's link.
func upgradeInstallTap(t *testing.T, link string, fault upgradeFault) {
	t.Helper()
	self, err := os.Executable()
	must.Succeed(t, err)
	upgradeInstallScript(t, link, fmt.Sprintf(`%s='%s' exec '%s' '%s' "$@"`, upgradeTapVariable, fault, self, testkit.Binary(t)))
}

func TestKillingTheNewProcessAtEachStepLosesNothing(t *testing.T) {
	t.Parallel()
	for fault, want := range map[upgradeFault]string{
		upgradeKillAtOffer:  "before it was ready",
		upgradeKillAtReady:  "connections",
		upgradeKillInState:  "connections",
		upgradeKillAtAck:    "before it took the connections",
		upgradeHangInState:  "hung",
		upgradeHangAtAck:    "hung",
		upgradeKillAtCommit: "as it began to serve",
	} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			upgradeExpectHarmless(t, func(_ *testkit.Gateway, link string) { upgradeInstallTap(t, link, fault) }, want)
		})
	}
}

func TestTheNewProcessCarriesOnIfTheOldOneDiesAfterSending(t *testing.T) {
	t.Parallel()
	gateway, link := upgradeGateway(t, testkit.GatewayOptions{Args: serveEchoRoute(t)})
	finish := serveStreams(t, gateway.Addr(), 2)
	upgradeInstallTap(t, link, upgradeKillOldAtAck)
	gateway.Signal(syscall.SIGUSR2)
	testkit.Eventually(t, "the pid file to name the new process", func() bool { return gateway.PID() != gateway.Process.PID() })
	upgradeExpectOneProcess(t, gateway)
	serveOpen(t, gateway.Addr(), serveHost)
	serveExpect(t, gateway.Control("reload"), 0)
	finish()
}

func TestSIGTERMCallsOffAnUpgradeThatIsNotReady(t *testing.T) {
	t.Parallel()
	gateway, link := upgradeGateway(t, testkit.GatewayOptions{Args: []string{"--metrics-listen", "off"}})
	upgradeInstallScript(t, link, "kill -TERM $PPID; sleep 600")
	serveExpect(t, gateway.Control("upgrade"), 1, "shutting down")
	if code := gateway.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestWhereAnUpgradeCannotWorkItSaysSoAndKeepsServing(t *testing.T) {
	t.Parallel()
	for want, options := range map[string]testkit.GatewayOptions{
		"portable engine":  {Env: []string{"MESHGATE_ENGINE=portable"}},
		"PID 1":            {Prefix: []string{"unshare", "--user", "--map-root-user", "--pid", "--kill-child"}},
		"PID 1 only waits": {Prefix: []string{"unshare", "--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc", "sh", "-c", `"$@"; :`, "init"}},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if prefix := options.Prefix; prefix != nil {
				probe := exec.Command(prefix[0], append(prefix[1:], "true")...)
				if err := probe.Run(); err != nil {
					t.Skipf("no PID namespace can be made here: %v", err)
				}
			}
			// An ID from another PID namespace names a stranger here, so no pid file.
			options.Args = append(serveEchoRoute(t), "--pid-file=")
			gateway := testkit.StartGatewayWith(t, options)
			conn := serveOpen(t, gateway.Addr(), serveHost)
			serveExpect(t, gateway.Control("upgrade"), 1, want, "keeps serving")
			servePing(t, conn)
			serveOpen(t, gateway.Addr(), serveHost)
		})
	}
}

func TestAReplacedProcessPassesOnAReloadButNotAStop(t *testing.T) {
	r := startRelayRig(t, "")
	r.WriteConfig(strings.Replace(r.config(""), "drain: 4s", "drain: 1h", 1))
	serveExpect(t, r.Control("reload"), 0)
	// The second of these keeps the old process for half the drain.
	relayEcho(t, r.peer("exec-1", relayHost).Connect(t), r.peer("exec-2", relayHost).Connect(t))
	serveExpect(t, r.Control("upgrade"), 0, "2 relay connections")

	must.Succeed(t, syscall.Kill(r.Process.PID(), syscall.SIGHUP))
	r.WaitLog("reloaded", "trigger", "signal")
	must.Succeed(t, syscall.Kill(r.Process.PID(), syscall.SIGTERM))
	testkit.Eventually(t, "the old process to exit", r.Process.Exited)
	serveExpect(t, r.Control("reload"), 0)
}
