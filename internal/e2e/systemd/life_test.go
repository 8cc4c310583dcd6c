//go:build linux

package systemd

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestEveryOrderOfReloadRestartAndUpgradeKeepsTheLinks(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	idle, finish := s.open(), echo.Streams(t, address, 2)
	steps := map[rune]string{'l': "systemctl reload meshgate", 'r': "systemctl restart meshgate", 'u': "meshgate upgrade"}
	for _, step := range "llrruulurl" { // Each follows each, itself included.
		s.timed(steps[step], func() { s.run(steps[step]) })
		s.wantMain()
		s.want("NFileDescriptorStore", "0")
		echo.Ping(t, idle)
	}
	finish()
	s.run("meshgate upgrade")
	s.wantDrain(idle)
	s.want("NRestarts", "0")
}

func TestARestartTakesNewFlagsAndANewUnit(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	var conns []net.Conn
	for range 2000 {
		conns = append(conns, s.open())
	}
	s.write("/etc/default/meshgate", "MESHGATE_METRICS_LISTEN=127.0.0.1:9090\nMESHGATE_LISTEN=127.0.0.1:443\n")
	s.override("Nice=5")
	s.timed("a restart with 2,000 links", func() { s.run("systemctl restart meshgate") })
	if _, metrics := testkit.Get(t, "http://127.0.0.1:9090/metrics"); testkit.SumMetric(t, metrics, "meshgate_connections_active") != 2000 {
		t.Errorf("the metrics are\n%s", metrics)
	}
	s.wantRevival("USR1") // Sent by hand, the restart signal must not leave the service down.
	for _, conn := range conns {
		echo.Ping(t, conn)
	}
	for _, conn := range conns[1:] {
		conn.Close()
	}
	s.wantDrain(conns[0])
}

func TestARestartThatCannotStartResetsTheLinks(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	for what, lines := range map[string]string{
		"a bad variable":    "Environment=MESHGATE_LOG_LEVEL=loud",
		"a missing config":  "ExecStart=\nExecStart=/usr/bin/meshgate --config /etc/meshgate/absent",
		"a missing binary":  "ExecStart=\nExecStart=/usr/bin/absent",
		"a failing step":    "ExecStartPre=/bin/false",
		"an unknown group":  "SupplementaryGroups=absent",
		"an unknown user":   "User=absent",
		"no working folder": "WorkingDirectory=/absent",
		"a missing folder":  "ReadWritePaths=/absent",
	} {
		conn := s.open()
		s.override(lines)
		s.timed("the reset after "+what, func() {
			if s.try("systemctl restart meshgate").Code == 0 {
				t.Fatalf("with %s, the restart succeeded", what)
			}
			s.wantReset(conn)
		})
		s.override("")
		s.run("systemctl start meshgate")
	}
	s.awaitJournal("--priority err", `MESHGATE_LOG_LEVEL`)
}

func TestARestartDrainsWhereLinksCannotBeKept(t *testing.T) {
	s := install(t, "current", "drain: 1s")
	if s == nil {
		return
	}
	// The first is what a systemd before 244 does.
	for _, lines := range []string{"RestartKillSignal=SIGTERM", "FileDescriptorStoreMax=0", "Environment=MESHGATE_ENGINE=portable"} {
		s.override(lines)
		s.run("systemctl restart meshgate")
		conn := s.open()
		s.run("systemctl restart meshgate")
		if _, err := io.ReadAll(conn); err != nil {
			t.Errorf("with %s: %v", lines, err)
		}
		s.awaitJournal("--grep 'peer="+conn.LocalAddr().String()+" '", "reason=shutdown")
		s.open().Close()
	}
}

func TestAnActivatedSocketLastsThroughRestartsAndUpgrades(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	s.run("systemctl stop meshgate; systemctl enable --now meshgate.socket")
	conn := s.open()
	for _, step := range []string{"systemctl restart meshgate", "meshgate upgrade", "systemctl restart meshgate"} {
		s.run(step)
		echo.Ping(t, conn)
		s.open().Close()
	}
	s.wantDrain(conn)
}

func TestAPackageUpgradeFromTheReleasedVersion(t *testing.T) {
	for name, then := range map[string]func(*service, net.Conn){
		"then a stop":  (*service).wantDrain,
		"then a crash": func(s *service, _ net.Conn) { s.wantRevival("KILL") },
		"then a restart": func(s *service, conn net.Conn) {
			s.run("systemctl restart meshgate")
			echo.Ping(s.t, conn)
			conn.Close()
			s.run("dpkg --purge meshgate")
			s.want("ActiveState", "inactive")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := install(t, "released", "drain: 1h")
			if s == nil {
				return
			}
			conn, finish := s.open(), echo.Streams(t, address, 2)
			if name == "then a crash" {
				s.holdOldProcess()
			}
			s.run("dpkg --install /share/current.deb")
			s.wantMain()
			s.run("test /proc/" + s.show("MainPID") + "/exe -ef /usr/bin/meshgate")
			finish()
			then(s, conn)
		})
	}
}

func TestACrashIsFollowedByARestart(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	for _, before := range []string{"true", "systemctl restart meshgate", "meshgate upgrade", "meshgate upgrade; meshgate upgrade"} {
		conn := s.open()
		s.holdOldProcess()
		s.run(before)
		s.wantRevival("KILL")
		if err := echo.Trade(conn, []byte("ping"), []byte("ping")); err == nil || strings.Contains(err.Error(), "timeout") {
			t.Errorf("after %q and a crash, the peer got %v", before, err)
		}
	}
}

func TestAStopOrRestartWaitsForTheProcessThatAnUpgradeLeftDraining(t *testing.T) {
	s := install(t, "current", "drain: 4s")
	if s == nil {
		return
	}
	for i, command := range []string{"restart", "stop"} {
		s.holdOldProcess()
		s.run("meshgate upgrade; meshgate upgrade; systemctl " + command + " meshgate")
		testkit.Eventually(t, "each relay link to be closed in good order", func() bool {
			return strings.Count(s.run("journalctl --unit meshgate"), "reason=shutdown") == 2*(i+1)
		})
		s.want("Result", "success")
	}
}

func TestAFailedUpgradeLeavesTheServiceAsItWas(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	conn, pid := s.open(), s.show("MainPID")
	s.run("mv /usr/bin/meshgate /usr/bin/meshgate.good")
	for install, want := range map[string]string{"rm -f": "no such file", "cp /bin/false": "exit status 1"} {
		if result := s.try(install + " /usr/bin/meshgate; meshgate.good upgrade"); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("want %q: %v", want, result)
		}
	}
	s.run("mv /usr/bin/meshgate.good /usr/bin/meshgate")
	s.want("MainPID", pid)
	s.wantDrain(conn)
}

func TestTheWatchdogReplacesAFrozenGateway(t *testing.T) {
	s := install(t, "current", "drain: 1s")
	if s == nil {
		return
	}
	// A stopped process cannot act on the watchdog's usual SIGABRT until it is continued.
	s.override("WatchdogSec=5s\nWatchdogSignal=SIGKILL")
	s.run("systemctl restart meshgate; meshgate upgrade")
	pid, first := s.show("MainPID"), s.show("WatchdogTimestampMonotonic")
	testkit.Eventually(t, "the new process to feed the watchdog", func() bool { return s.show("WatchdogTimestampMonotonic") != first })
	s.want("MainPID", pid)
	s.wantRevival("STOP")
	s.awaitJournal("", "Watchdog timeout")
}

func TestADrainMayOutlastTheUnitsStopTimeout(t *testing.T) {
	s := install(t, "current", "drain: 5s")
	if s == nil {
		return
	}
	s.override("TimeoutStopSec=3s")
	s.open()
	s.run("systemctl stop meshgate")
	s.want("Result", "success")
}

func TestTheJournalHasEachLinesLevel(t *testing.T) {
	s := install(t, "current", "drain: 1s")
	if s == nil {
		return
	}
	must.Succeed(t, echo.Trade(echo.Dial(t, address), echo.Hello("unknown.test"), nil))
	s.write(configFile, "rutes: []")
	if s.try("systemctl reload meshgate").Code == 0 {
		t.Error("the reload of a broken file succeeded")
	}
	for priority, text := range map[string]string{"err": "reload failed", "warning": "reason=no_route", "info": "msg=ready"} {
		s.awaitJournal(fmt.Sprintf("--priority %[1]s..%[1]s", priority), text)
	}
}

func TestCheckSeesWhatTheServiceWill(t *testing.T) {
	s := install(t, "current", "drain: 1s")
	if s == nil {
		return
	}
	expect := func(script string, code int, text string) {
		t.Helper()
		if result := s.try(script); result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Errorf("%s: want exit code %d and %q: %v", script, code, text, result)
		}
	}
	expect("meshgate check", 0, relayHost)
	s.write("/etc/default/meshgate", "# Ours\nMESHGATE_ROUTE='more.test=hop-a'\n")
	expect("meshgate check", 0, "more.test")
	s.override("Environment=MESHGATE_LOG_LEVEL=loud")
	expect("meshgate check --config "+configFile, 2, "MESHGATE_LOG_LEVEL")
	s.override("")

	s.run("cd /etc/meshgate; cp meshgate.yaml draft.yaml; chmod 600 draft.yaml")
	expect("meshgate check --config /etc/meshgate/draft.yaml", 0, "valid")
	s.run("chgrp root /etc/meshgate/relay.key")
	for _, flags := range []string{"", "--config " + configFile, "--config /etc/meshgate/draft.yaml"} {
		expect("meshgate check "+flags, 2, "user meshgate cannot read /etc/meshgate/relay.key")
	}
	expect("meshgate check --no-service --config "+configFile, 0, "valid")
	expect("systemctl restart meshgate", 1, "") // The service agrees.
	s.override("SupplementaryGroups=root")
	expect("meshgate check", 0, "valid")
	s.await("SubState", "running")

	s.run("cd /etc/meshgate; mv relay.crt /home/; ln -s /home/relay.crt .")
	expect("meshgate check", 2, "cannot see /etc/meshgate/relay.crt")
	s.run("rm -r /run/systemd/system") // As while an image is built.
	expect("meshgate check", 2, "user meshgate cannot read")
}
