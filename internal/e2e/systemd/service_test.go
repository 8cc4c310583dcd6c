//go:build linux

package systemd

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const (
	address    = "127.0.0.1:443"
	configFile = "/etc/meshgate/meshgate.yaml"
	relayHost  = "relay.test"
)

// service is a box where a package is installed and serves an echo route and a relay.
type service struct {
	*box
	ca     *testkit.CA
	routes string
}

// install returns nil where [boot] does. The version is "released" or "current".
func install(t *testing.T, version, timeouts string) *service {
	b := boot(t)
	if b == nil {
		return nil
	}
	s := &service{box: b, ca: testkit.NewCA(t, "mesh")}
	s.run("dpkg --install /share/" + version + ".deb")
	s.want("ActiveState", "inactive")
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: s.ca.Node("hop", "127.0.0.1")})
	s.installRelayKey(s.ca, relayHost)
	s.routes = fmt.Sprintf("routes:\n- {host: %s, backends: [%q]}\n", echo.Host, echo.Serve(t, "127.0.0.1:0")) + relayRoute(relayHost, hop.Addr)
	s.configure(timeouts)
	s.run("systemctl enable --now meshgate")
	return s
}

func relayRoute(host, backend string) string {
	return fmt.Sprintf("- {host: %s, backends: [%q], relay: {cert: relay.crt, key: relay.key, client_ca: ca.crt}}\n", host, backend)
}

func (s *service) installRelayKey(ca *testkit.CA, host string) {
	leaf := ca.Node("relay", host)
	for name, content := range map[string][]byte{"relay.crt": leaf.CertPEM, "relay.key": leaf.KeyPEM, "ca.crt": ca.PEM()} {
		s.write("/etc/meshgate/"+name, string(content))
	}
	s.run("cd /etc/meshgate; chgrp meshgate relay.key; chmod 640 relay.key")
}

func (s *service) configure(timeouts string) {
	s.write(configFile, "timeouts: {hello: 1m, backend_reply: 1m, "+timeouts+"}\n"+s.routes)
}

func (s *service) open() net.Conn {
	s.t.Helper()
	return echo.Open(s.t, address, echo.Host)
}

// holdOldProcess opens relay links, which keep the process that an upgrade replaces
// alive: it closes the second of them halfway through its drain.
func (s *service) holdOldProcess() {
	for _, node := range []string{"exec-1", "exec-2"} {
		must.Succeed(s.t, testkit.Peer{Address: address, Host: relayHost, Cert: s.ca.Node(node)}.Connect(s.t).Echo(100))
	}
}

// wantMain checks that systemd's main process is the one that serves, and is its own child.
func (s *service) wantMain() {
	s.t.Helper()
	pid := s.show("MainPID")
	if status := s.run("meshgate status --json"); !strings.Contains(status, `"pid": `+pid+",") {
		s.t.Fatalf("systemd follows process %s, and the status is %s", pid, status)
	}
	s.run("grep -qx 'PPid:.1' /proc/" + pid + "/status")
}

// wantDrain stops the service. The drain must be long enough never to end by itself.
func (s *service) wantDrain(conn net.Conn) {
	s.t.Helper()
	s.run("systemctl stop --no-block meshgate")
	s.awaitJournal("_PID="+s.show("MainPID"), "shutting down")
	time.Sleep(time.Second) // Long enough for systemd to kill a process that it does not wait for.
	echo.Ping(s.t, conn)
	s.want("ActiveState", "deactivating")
	conn.Close()
	s.await("ActiveState", "inactive")
	s.want("Result", "success")
	if journal := s.run("journalctl --unit meshgate"); strings.Contains(journal, "SIGKILL") {
		s.t.Error("systemd killed a process")
	}
}

func (s *service) wantReset(conn net.Conn) {
	s.t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testkit.Patience))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		s.t.Fatalf("the peer got %v, want a reset", err)
	}
}

// wantRevival ends the serving process with a signal, and waits for systemd to start another.
func (s *service) wantRevival(signal string) {
	s.t.Helper()
	pid := s.show("MainPID")
	s.timed("coming back after SIG"+signal, func() {
		s.run("kill -" + signal + " " + pid)
		testkit.Eventually(s.t, "another process to serve", func() bool {
			return s.show("MainPID") != pid && s.show("SubState") == "running"
		})
	})
	s.wantMain()
	s.open().Close()
}
