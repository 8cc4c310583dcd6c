package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func TestDoctorFindsAGatewayPastADarkAddress(t *testing.T) {
	t.Parallel()
	unshare := testkit.Program(t, "unshare")
	if !testkit.InNamespace(t) {
		return
	}
	testkit.OwnNamespace(t).Run("nft", "add table inet dark; add chain inet dark in { type filter hook input priority 0; }; "+
		"add rule inet dark in ip daddr 127.0.0.2 drop")
	hosts := testkit.WriteFile(t, t.TempDir(), "hosts", "127.0.0.2 gateway.test\n127.0.0.3 gateway.test\n")
	private := append([]string{unshare, "--mount", "--propagation", "private"}, serveShell("mount --bind "+hosts+" /etc/hosts")...)
	if result := testkit.RunCommand(t, process.Command(append(private, "true"), nil)); result.Code != 0 {
		t.Skipf("skipped: cannot make a mount namespace: %v", result)
	}
	ca := testkit.NewCA(t, "mesh CA")
	routes := fmt.Sprintf("[{host: %s, backends: [127.0.0.1]}]", doctorHost)
	testkit.StartGatewayWith(t, testkit.GatewayOptions{Config: tunnelConfig(t, ca, "127.0.0.3:8443", routes)})

	doctor := slices.Concat(private, []string{testkit.Binary(t), "doctor"}, tunnelConnectArgs(t, "gateway.test:8443", ca.Node("exec"))[2:])
	if result := testkit.RunCommand(t, process.Command(doctor, nil)); result.Code != 0 || strings.Count(result.Stdout, "pass     ") != 2 {
		t.Error(result)
	}
}
