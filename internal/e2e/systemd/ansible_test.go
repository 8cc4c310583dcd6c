//go:build linux

package systemd

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/echo"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const gatewayAddress = "10.9.1.1"

// fleet is a bare gateway host and some nodes, in an inventory.
type fleet struct {
	*controlNode
	gateway *box
	nodes   []*bundleNode
	hosts   map[string]variables
}

// newFleet returns nil where [boot] does. The mesh is real if receptor is on PATH.
func newFleet(t *testing.T, nodes int) *fleet {
	gateway := boot(t)
	if gateway == nil {
		return nil
	}
	var receptor *testkit.Mesh
	var hop string
	ca := testkit.NewCA(t, "mesh")
	if _, err := exec.LookPath("receptor"); err == nil {
		receptor = testkit.StartMesh(t, mesh.Options{CA: ca.CA, HopHosts: []string{meshName}})
		hop = receptor.HopAddr(mesh.WSS)
	} else {
		t.Log("receptor is not on PATH, so stand-ins take its place")
		hop = testkit.StartHop(t, testkit.HopOptions{Cert: ca.Node("hop", meshName)}).Addr
	}
	f := &fleet{controlNode: newControlNode(t), gateway: gateway}
	f.hosts = map[string]variables{"gateway": f.add("meshgate_gateways", "gateway", gateway)}
	for n := range nodes {
		node := newBundleNode(t, n+1, ca, receptor)
		f.nodes, f.hosts[node.id] = append(f.nodes, node), f.add("meshgate_sites", node.id, node.box)
	}
	zone := fmt.Sprintf(".:53 {\n bind %s\n hosts /dev/null {\n  %[1]s %s\n }\n}\n", gatewayAddress, meshName)
	testkit.Start(t, testkit.Program(t, "coredns"), "-conf", testkit.WriteFile(t, f.dir, "Corefile", zone))

	// As in the collection's README, the files are named from the inventory's folder.
	leaf := ca.Node("gateway", meshName)
	testkit.WriteFile(t, f.dir, "mesh.crt", string(leaf.CertPEM))
	testkit.WriteFile(t, f.dir, "mesh.key", string(leaf.KeyPEM))
	must.Succeed(t, os.Symlink(packageFile(""), filepath.Join(f.dir, "dist")))
	maps.Copy(f.hosts["gateway"], variables{
		"meshgate_gateway_files": variables{"gateway.crt": "mesh.crt", "gateway.key": "mesh.key", "ca.crt": testkit.CertFiles(t, leaf).CA},
		"meshgate_gateway_nodes": "{{ groups.meshgate_sites }}",
		"meshgate_gateway_config": variables{
			"routes":   []variables{{"host": meshName, "backends": hop}},
			"tunnel":   variables{"cert": "gateway.crt", "key": "/etc/meshgate/gateway.key", "client_ca": "ca.crt"},
			"timeouts": variables{"drain": "1s"},
		},
	})
	f.set("meshgate_package", "dist/current.deb")
	return f
}

func (f *fleet) set(name, value string) {
	for _, host := range f.hosts {
		host[name] = value
	}
}

func (f *fleet) states() string {
	states := f.gateway.state()
	for _, node := range f.nodes {
		states += node.state()
	}
	return states
}

func (b *box) serves(version string) bool {
	return strings.Contains(b.try("meshgate status --json").Stdout, `"version": "`+version+`"`)
}

func TestAnsibleBuildsAMeshAndUpgradesItInMidUpload(t *testing.T) {
	f := newFleet(t, 2)
	if f == nil {
		return
	}
	f.play(true)
	for _, node := range f.nodes {
		node.join()
		node.awaitTunnel(f.gateway)
	}
	f.gateway.run("grep -q 'name: exec-2' " + configFile)

	before := f.states()
	f.play(false)
	if after := f.states(); after != before {
		t.Fatalf("a second run changed\n%s\nto\n%s", before, after)
	}

	// One node is upgraded amid its upload. The other's role waits for the upload to end.
	eager, patient := f.nodes[0], f.nodes[1]
	links := eager.links() + patient.links()
	finishEager, finishPatient := eager.upload(), patient.upload()
	f.set("meshgate_package", packageFile("next.deb"))
	f.hosts[eager.id]["meshgate_site_wait"] = 1
	upgrade := f.start()
	waits := func() bool { return patient.try(`grep -aqs 'bin/meshgate.wai[t]' /proc/*/cmdline`).Code == 0 }
	for !waits() && !upgrade.Exited() {
		time.Sleep(500 * time.Millisecond)
	}
	if !f.gateway.serves("v0.0.3") {
		t.Error("the gateway was not upgraded")
	}
	if time.Sleep(3 * time.Second); !waits() || !patient.serves("v0.0.2") {
		t.Error("the role did not wait for the upload")
	}
	finishPatient()
	if output, ok := upgrade.wait(); !ok {
		t.Fatal(output)
	}
	finishEager()
	for _, node := range f.nodes {
		if !node.serves("v0.0.3") {
			t.Errorf("%s was not upgraded", node.id)
		}
		node.upload()()
	}
	if now := eager.links() + patient.links(); now != links {
		t.Errorf("the nodes redialled %d times", now-links)
	}
}

func TestAnsibleTakesALiveNodeIntoTheTunnelAndOut(t *testing.T) {
	f := newFleet(t, 1)
	if f == nil {
		return
	}
	node, site := f.nodes[0], "--limit=meshgate_sites"
	bare := node.state()
	f.play(true, "--check", "--diff")
	node.wantState(bare)
	f.gateway.run("! dpkg --status meshgate")

	// No gateway answers yet, so the node must keep its own way to the mesh.
	f.hosts[node.id]["meshgate_site_flags"] = variables{"transport": "tls"}
	f.fail("The change was undone", site)
	node.run("! grep " + meshName + " /etc/hosts && ! systemctl is-active meshgate-connect")

	f.play(true, "--limit=meshgate_gateways")
	if node.receptor != nil {
		node.join()
	}
	f.play(true, site)
	node.join()
	node.awaitTunnel(f.gateway)

	installed := node.state()
	f.hosts[node.id]["meshgate_site_flags"] = variables{"transport": "pigeon"}
	f.fail("pigeon", site)
	node.wantState(installed)

	f.set("meshgate_state", "absent")
	f.play(true, site)
	node.wantState(bare)
	node.join()
	node.upload()()
}

func TestAnsibleTakesOverASiteThatWasSetUpByHand(t *testing.T) {
	f := newFleet(t, 1)
	if f == nil {
		return
	}
	node, site := f.nodes[0], "--limit=meshgate_sites"
	f.play(true, "--limit=meshgate_gateways")
	node.write("/etc/default/meshgate-connect", "MESHGATE_RECEPTOR_CONFIG=/etc/receptor/receptor.conf\n")
	node.run("echo '127.0.0.1 " + meshName + "' >>/etc/hosts")
	node.run("dpkg --install /share/released.deb; usermod -aG awx meshgate; systemctl enable --now meshgate-connect")

	f.play(true, site)
	node.join()
	node.awaitTunnel(f.gateway)
	if entries := node.run("grep -c " + meshName + " /etc/hosts"); entries != "1" || !node.serves("v0.0.2") {
		t.Errorf("%s hosts entries, and the status is %s", entries, node.run("meshgate status"))
	}
}

func TestAnsibleRefusesANodeThatItCannotLeadIntoTheTunnel(t *testing.T) {
	f := newFleet(t, 1)
	if f == nil {
		return
	}
	node, site := f.nodes[0], "--limit=meshgate_sites"
	node.write("/etc/receptor/two.conf", "version: 2\nnode: {id: exec-1}\nws-peers: [{address: 'wss://"+meshName+"', tls: tls_client}]\n")
	before := node.state()
	f.hosts[node.id]["meshgate_site_receptor_config"] = "/etc/receptor/two.conf"
	f.fail("is a version 2 file", site)
	node.wantState(before)
	if node.receptor == nil {
		return
	}

	delete(f.hosts[node.id], "meshgate_site_receptor_config")
	restartWith := func(environment string) {
		node.write("/etc/systemd/system/receptor.service.d/proxy.conf", "[Service]\nEnvironment="+environment+"\n")
		node.run("systemctl daemon-reload; systemctl restart receptor; until [ -S /run/receptor/receptor.sock ]; do sleep 0.1; done")
	}
	restartWith("HTTPS_PROXY=http://127.0.0.1:3128")
	before = node.state()
	f.fail("add "+meshName+" to Receptor's NO_PROXY", site)
	node.wantState(before)

	restartWith("HTTPS_PROXY=http://127.0.0.1:3128 NO_PROXY=localhost,*.example.com")
	f.play(true)
	node.join()
	node.awaitTunnel(f.gateway)
}

func TestAnsibleChangesAGatewayWithoutCuttingALink(t *testing.T) {
	b := boot(t)
	if b == nil {
		return
	}
	c, bare := newControlNode(t), b.state()
	host := c.add("meshgate_gateways", "gateway", b)
	server := httptest.NewServer(http.FileServer(http.Dir(packageFile(""))))
	defer server.Close()
	config := variables{"routes": []variables{{"host": echo.Host, "backends": echo.Serve(t, "127.0.0.1:0")}}, "timeouts": variables{"drain": "1s"}}
	host["meshgate_gateway_config"], host["meshgate_package"] = config, server.URL+"/current.rpm"

	c.fail("A URL needs meshgate_checksum")
	host["meshgate_checksum"] = "sha256:" + strings.Repeat("0", 64)
	c.fail("did not match")
	b.wantState(bare)
	host["meshgate_checksum"] = fmt.Sprintf("sha256:%x", sha256.Sum256(must.Get(os.ReadFile(packageFile("current.rpm")))))
	c.play(true)
	conn, installed := echo.Open(t, address, echo.Host), b.state()

	config["listeners"] = "nowhere"
	c.fail("write it as :port", "--check")
	// This one is valid, and fails only in the reload.
	taken := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	config["listeners"] = []string{":443", taken.Addr().String()}
	c.fail("The change was undone")
	delete(config, "listeners")
	// A restart that failed would cut the link.
	host["meshgate_gateway_flags"] = variables{"metrics_listen": taken.Addr().String()}
	c.fail("could not listen on " + taken.Addr().String())
	host["meshgate_gateway_flags"] = variables{"metric_listen": 9090}
	c.fail("has no flag metric_listen")
	host["meshgate_gateway_nodes"] = "typo"
	c.fail("not in the inventory: typo")
	b.wantState(installed)

	// YAML or Ansible could take each of these names for something else.
	odd := []string{"no", "null", "0123", "1e3", "a,b", "*x #y", "Exec", "exec"}
	c.groups["others"] = map[string]variables{}
	for _, name := range odd {
		c.groups["others"][name] = variables{"routable_hostname": ""}
	}
	host["meshgate_gateway_nodes"], config["nodes"] = odd, "by-hand"
	host["meshgate_package"], host["meshgate_checksum"] = packageFile("next.rpm"), ""
	host["meshgate_gateway_flags"] = variables{"metrics_listen": "127.0.0.1:9090", "status_page": true, "listen": []string{":443"}}
	c.play(true)
	if status, _ := testkit.Get(t, "http://127.0.0.1:9090/"); status != http.StatusOK || !b.serves("v0.0.3") {
		t.Errorf("the status page answers %d, from %s", status, b.run("meshgate version"))
	}
	echo.Ping(t, conn)
	nodes := b.run("meshgate nodes --json")
	for _, name := range append(odd, "by-hand") {
		if !strings.Contains(nodes, `"name": "`+name+`"`) {
			t.Errorf("%q is not among the nodes: %s", name, nodes)
		}
	}

	conn.Close()
	host["meshgate_state"] = "absent"
	c.play(true)
	c.play(false)
	b.wantState(bare)
}
