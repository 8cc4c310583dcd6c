package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

// unitsFile returns a file of deploy/systemd with each old string replaced by the new one after it.
func unitsFile(t *testing.T, name string, replacements ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(testkit.Root(t), "deploy", "systemd", name))
	if err != nil {
		t.Fatal(err)
	}
	return strings.NewReplacer(replacements...).Replace(string(content))
}

func unitsCommand(t *testing.T, unit, key string) []string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + key + `=(.*)$`).FindStringSubmatch(unit)
	if match == nil {
		t.Fatalf("the unit has no %s", key)
	}
	return strings.Fields(match[1])
}

func TestUnitsPassSystemdAnalyze(t *testing.T) {
	t.Parallel()
	analyze, dir := testkit.Program(t, "systemd-analyze"), t.TempDir()
	service := testkit.WriteFile(t, dir, "meshgate.service", unitsFile(t, "meshgate.service", "/usr/bin/meshgate", testkit.Binary(t)))
	socket := testkit.WriteFile(t, dir, "meshgate.socket", unitsFile(t, "meshgate.socket"))

	// An unknown key is only a warning, and the machine's own units may draw some too.
	result := testkit.RunCommand(t, exec.Command(analyze, "verify", service, socket))
	if result.Code != 0 || strings.Contains(result.Stdout+result.Stderr, "meshgate.") {
		t.Errorf("verify: %v", result)
	}
	result = testkit.RunCommand(t, exec.Command(analyze, "security", "--offline=true", "--threshold=20", service))
	if strings.Contains(result.Stderr, "unrecognized option") {
		t.Skip("this systemd-analyze cannot rate a unit offline")
	}
	if result.Code != 0 {
		t.Errorf("the exposure is above 2.0: %v", result)
	}
}

// The unit's own commands run on the sample config, with only paths and addresses changed.
func TestUnitsCommandsServeAnActivatedSocket(t *testing.T) {
	t.Parallel()
	activate := testkit.Program(t, "systemd-socket-activate")
	ca, dir, address := testkit.NewCA(t, "mesh"), testkit.ShortDir(t), testkit.FreeAddr(t)
	hop := testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", "mesh.example.com")})
	testkit.WriteFile(t, dir, "meshgate.yaml", unitsFile(t, "meshgate.yaml", ":443", address, "127.0.0.1:27199", hop.Addr))
	unit := unitsFile(t, "meshgate.service", "/usr/bin/meshgate", testkit.Binary(t), "/etc/meshgate", dir, "/run/meshgate", dir)
	reload := func() testkit.Result { return testkit.Run(t, unitsCommand(t, unit, "ExecReload")[1:]...) }

	testkit.Start(t, append([]string{activate, "--listen", address}, unitsCommand(t, unit, "ExecStart")...)...)
	testkit.WaitListening(t, address)
	link := testkit.Peer{Address: address, Host: "mesh.example.com", Cert: ca.Node("exec")}.Connect(t)

	if result := reload(); result.Code != 0 {
		t.Errorf("ExecReload failed: %v", result)
	}
	testkit.WriteFile(t, dir, "meshgate.yaml", "rutes: []\n")
	if result := reload(); result.Code != 1 || !strings.Contains(result.Stderr, "rutes") {
		t.Errorf("ExecReload must fail on a broken file: %v", result)
	}
	if err := link.Echo(1 << 16); err != nil {
		t.Errorf("the link did not outlive the reloads: %v", err)
	}
}

func TestUnitsPackageScriptUpgradesARunningGatewayOnly(t *testing.T) {
	t.Parallel()
	root := testkit.ShortDir(t)
	for _, folder := range []string{"usr/bin", "run/meshgate"} {
		if err := os.MkdirAll(filepath.Join(root, folder), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink(testkit.Binary(t), filepath.Join(root, "usr/bin/meshgate")); err != nil {
		t.Fatal(err)
	}
	postinstall := func(args ...string) string {
		cmd := exec.Command("/bin/sh", append([]string{filepath.Join(testkit.Root(t), "deploy/packages/scripts/postinstall.sh")}, args...)...)
		cmd.Env = []string{"DPKG_ROOT=" + root, "PATH=" + root} // None of the machine's programs is in reach.
		result := testkit.RunCommand(t, cmd)
		if result.Code != 0 {
			t.Fatalf("postinstall %v: %v", args, result)
		}
		return result.Stdout + result.Stderr
	}
	if output := postinstall("configure", "1.0.0"); output != "" {
		t.Errorf("with no gateway running, an upgrade printed %q", output)
	}

	socket := filepath.Join(root, "run/meshgate/control.sock")
	gateway := testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: "routes: []", Args: []string{"--control-socket", socket}})
	for _, tc := range []struct {
		args     []string
		upgrades bool
	}{
		{[]string{"configure", ""}, false},
		{[]string{"abort-upgrade", "1.0.0"}, false},
		{[]string{"1"}, false},
		{[]string{"configure", "1.0.0"}, true},
		{[]string{"2"}, true},
	} {
		before := gateway.PID()
		if output := postinstall(tc.args...); (gateway.PID() != before) != tc.upgrades {
			t.Errorf("postinstall %q: want an upgrade: %t; it printed %q", tc.args, tc.upgrades, output)
		}
	}

	gateway.WriteConfig("rutes: []")
	before := gateway.PID()
	if output := postinstall("2"); gateway.PID() != before || !strings.Contains(output, "the old version still serves") {
		t.Errorf("a refused upgrade must leave the gateway serving, and say so: %q", output)
	}
}
