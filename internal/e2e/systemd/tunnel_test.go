//go:build linux

package systemd

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// bundleConfig has the names that AWX's install bundle uses.
const bundleConfig = `---
- node: {id: exec}
- tls-client:
    name: tls_client
    cert: /etc/receptor/tls/exec.crt
    key: /etc/receptor/tls/exec.key
    rootcas: /etc/receptor/tls/ca/mesh-CA.crt
- ws-peer:
    address: wss://mesh.example.com:443
    tls: tls_client
`

// The gateway and the site share the box: the first on 127.0.0.2, as DNS says, and the second on 127.0.0.1.
func TestTheSitesRecipeWorksAndItsLinksCrossRestartsAndUpgrades(t *testing.T) {
	s := install(t, "current", "drain: 1h")
	if s == nil {
		return
	}
	s.installRelayKey(s.ca, "mesh.example.com")
	s.routes += "listeners: [{address: '127.0.0.2:443'}]\ntunnel: {address: '127.0.0.2:443', cert: relay.crt, key: relay.key, client_ca: ca.crt}\n"
	s.configure("drain: 1h")
	s.run("systemctl restart meshgate")
	testkit.Nameserver(t, "127.0.0.3:53", "127.0.0.2")
	s.write("/etc/resolv.conf", "nameserver 127.0.0.3\n")

	node := s.ca.Node("exec")
	for name, content := range map[string][]byte{"receptor.conf": []byte(bundleConfig), "tls/exec.crt": node.CertPEM, "tls/exec.key": node.KeyPEM, "tls/ca/mesh-CA.crt": s.ca.PEM()} {
		s.write("/etc/receptor/"+name, string(content))
	}
	s.run("useradd --system awx; chown -R awx:awx /etc/receptor; chmod -R u=rwX,g=rX,o= /etc/receptor")
	page := must.Get(os.ReadFile(filepath.Join(testkit.Root(t), "docs/remote-site.md")))
	s.run(string(regexp.MustCompile("(?s)AWX's bundle.*?```sh\n(.*?)```").FindSubmatch(page)[1]))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.try("journalctl --no-pager --unit meshgate-connect --lines 60").Stdout)
		}
	})

	const site = " --control-socket /run/meshgate-connect/control.sock"
	idle, finish := s.open(), echo.Streams(t, address, 1)
	for _, step := range []string{
		"systemctl restart meshgate-connect", "systemctl restart meshgate", "meshgate upgrade" + site, "meshgate upgrade",
		"systemctl restart meshgate meshgate-connect", "dpkg --install /share/current.deb",
	} {
		before := s.run("systemctl show --value --property MainPID meshgate meshgate-connect")
		s.timed(step, func() {
			s.run(step)
			echo.Ping(t, idle)
		})
		if s.run("systemctl show --value --property MainPID meshgate meshgate-connect") == before {
			t.Errorf("%s replaced no process", step)
		}
		pid := s.run("systemctl show --value --property MainPID meshgate-connect")
		if status := s.run("meshgate status --json" + site); !strings.Contains(status, fmt.Sprintf(`"pid": %s,`, pid)) || !strings.Contains(status, `"resumes"`) {
			t.Fatalf("after %s, systemd follows process %s, and the status is %s", step, pid, status)
		}
	}
	finish()
	s.run("meshgate wait" + site)

	// A stop waits for an upload, as does a restart where systemd is too old to send another signal.
	finish = echo.Streams(t, address, 1)
	testkit.Eventually(t, "the upload to show", func() bool { return strings.Contains(s.run("meshgate status --json"+site), `"transfer"`) })
	s.run("systemctl stop --no-block meshgate-connect; sleep 5")
	finish()
	s.run("systemctl stop meshgate-connect; systemctl show --value --property Result meshgate-connect | grep -x success")
}
