// Package kubetest runs a real Kubernetes control plane on loopback for a test:
//
//	cluster := kubetest.Start(t)
//	cluster.InstallCRDs(t)
//	cluster.CreateNamespace(t, "awx")
//	cluster.Apply(t, "awx", manifests)
//
// There is no kubelet, so no pod ever runs. A test is skipped where the
// programs are not installed.
package kubetest

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// patience bounds every wait. An API server starts slowly on a busy machine.
const patience = 3 * time.Minute

// Cluster is an etcd and a kube-apiserver that enforces RBAC.
type Cluster struct {
	// Kubeconfig is the path of an administrator's kubeconfig.
	Kubeconfig string

	// owner is the test that the servers live as long as.
	owner     testing.TB
	dir       string
	token     string
	etcdURL   string
	address   string
	keys      pki.Files
	apiServer *process.Process
	client    *http.Client
}

// Start returns a cluster that is ready, and stops it when the test ends.
func Start(t testing.TB) *Cluster {
	t.Helper()
	testkit.Slow(t)
	etcd := testkit.Program(t, "etcd")
	testkit.Program(t, "kube-apiserver")
	cert := testkit.NewCA(t, "cluster").Node("kube-apiserver", "127.0.0.1")
	c := &Cluster{
		owner: t, dir: testkit.ShortDir(t), token: rand.Text(), keys: testkit.CertFiles(t, cert),
		address: testkit.FreeAddr(t), etcdURL: "http://" + testkit.FreeAddr(t),
		client: &http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: cert.CA.Pool()}}},
	}
	t.Cleanup(c.client.CloseIdleConnections)
	testkit.WriteFile(t, c.dir, "tokens.csv", c.token+",admin,admin,system:masters\n")
	c.Kubeconfig = c.kubeconfig(t, c.token, "default")

	peerURL := "http://" + testkit.FreeAddr(t)
	testkit.Start(t, etcd, "--data-dir="+c.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	c.StartAPIServer(t)
	return c
}

// StartAPIServer starts the API server again after [Cluster.StopAPIServer],
// with the same address and data, and waits until it is ready.
func (c *Cluster) StartAPIServer(t testing.TB) {
	t.Helper()
	c.apiServer = testkit.Start(c.owner, testkit.Program(t, "kube-apiserver"),
		"--etcd-servers="+c.etcdURL,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+strconv.Itoa(testkit.Port(t, c.address)),
		"--cert-dir="+c.dir, "--tls-cert-file="+c.keys.Cert, "--tls-private-key-file="+c.keys.Key,
		"--authorization-mode=RBAC", "--token-auth-file="+c.path("tokens.csv"),
		"--service-account-issuer=https://127.0.0.1",
		"--service-account-key-file="+c.keys.Cert, "--service-account-signing-key-file="+c.keys.Key,
		"--service-cluster-ip-range=10.96.0.0/16", "--endpoint-reconciler-type=none",
		// Streaming lists need a newer etcd than distributions ship.
		"--feature-gates=WatchList=false")
	await(t, "the API server to be ready", func() error {
		if c.apiServer.Exited() {
			t.Fatal("kube-apiserver exited")
		}
		_, err := c.request(http.MethodGet, "/readyz", "", nil)
		return err
	})
}

// StopAPIServer kills the API server and leaves etcd running.
func (c *Cluster) StopAPIServer() {
	c.apiServer.Kill()
	c.client.CloseIdleConnections()
}

// StartControllers runs kube-controller-manager and kube-scheduler until the
// test ends, so that workloads get pods and pods get nodes. The controllers
// that would evict pods from Nodes without a kubelet stay off.
func (c *Cluster) StartControllers(t testing.TB) {
	t.Helper()
	start := func(program string, args ...string) {
		argv := []string{testkit.Program(t, program), "--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false"}
		testkit.Start(t, append(argv, args...)...)
	}
	start("kube-scheduler")
	start("kube-controller-manager", "--flex-volume-plugin-dir="+c.path("plugins"),
		"--controllers=deployment,replicaset,daemonset,serviceaccount,garbagecollector,namespace,disruption")
}

func (c *Cluster) kubeconfig(t testing.TB, token, namespace string) string {
	t.Helper()
	return testkit.WriteFile(t, c.dir, "kubeconfig-"+rand.Text(), fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %q}}]
current-context: test
`, c.url(), c.keys.CA, token, namespace))
}

func (c *Cluster) url() string { return "https://" + c.address }

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func await(t testing.TB, what string, attempt func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
