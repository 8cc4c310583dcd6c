//go:build linux

package systemd

import (
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestAnsibleGivesTheGatewayAWXsToken(t *testing.T) {
	b := boot(t)
	if b == nil {
		return
	}
	const token = "Zq7s3cretT0kenOfAnAuditor"
	awx := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.ServeFile(w, r, "../../awx/testdata/"+path.Base(r.URL.Path)+".json")
	}))
	defer awx.Close()
	c := newControlNode(t)
	host := c.add("meshgate_gateways", "gateway", b)
	host["meshgate_package"] = packageFile("current.deb")
	host["meshgate_gateway_files"] = variables{"awx.token": "auditor.token"}
	host["meshgate_gateway_config"] = variables{
		"routes": []variables{{"host": "mesh-p1.example.com", "backends": "127.0.0.1"}},
		"awx":    variables{"url": awx.URL, "token_file": "awx.token"},
	}
	// A token that AWX refuses does not fail the play.
	for _, step := range [][2]string{{token + "-expired", "AWX refuses the token"}, {token, "ansible-runner-gone"}} {
		testkit.WriteFile(t, c.dir, "auditor.token", step[0]+"\r\n")
		if output, ok := c.start("--diff", "-v").wait(); !ok || strings.Contains(output, token) {
			t.Fatalf("the play failed, or shows the token:\n%s", output)
		}
		testkit.Eventually(t, step[1], func() bool { return strings.Contains(b.run("meshgate nodes"), step[1]) })
	}
	testkit.WantText(t, b.run("stat -c '%U:%G %a' /etc/meshgate/awx.token"), "root:meshgate 640")
}
