//go:build linux

// Package node runs the image, the chart and the sidecar on a real kubelet,
// kube-proxy and containerd. With receptor on PATH the mesh is real too.
//
// It needs root, and runs only with MESHGATE_TEST_NODE=1, as .ci/node sets.
package node

import (
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const (
	nodeIP = "10.99.0.1"
	// refusedCode is node.sh's exit code for a machine that cannot run a node.
	refusedCode = 77
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestNode(t *testing.T) {
	if os.Getenv("NODE_STATE") == "" {
		rerunBesideANode(t)
		return
	}
	importImages(t)
	shell(t, "kubectl apply -f internal/testkit/kubetest/testdata/awx.ansible.com_awxmeshingresses.yaml")
	awaitOutput(t, "kubectl get awxmeshingresses", "")
	t.Logf("real Receptor: %t", receptorPath != "")
	for _, scenario := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"removal", testRemovalsSpareAnUpload},
		{"rollout", testRolloutsSpareAnUpload},
		{"host-port", testHostPortAcceptsUntilItLeaves},
		{"alert", testDeletedHopFiresTheAlert},
		{"guide", testGuide},
		{"changes", testChangesCutNothing},
		{"sidecar", testSidecar},
		{"resumable", testUploadOutlivesEveryGatewayPod},
		{"quic", testQUICReachesThePods},
		{"gateway-api", testGatewayAPI},
		{"awx-token", testAWXToken},
		{"namespace-admin", testNamespaceAdmin},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			t.Parallel()
			scenario.run(t)
		})
	}
}

// rerunBesideANode runs the test again under node.sh, and takes over the outcome.
func rerunBesideANode(t *testing.T) {
	if os.Getenv("MESHGATE_TEST_NODE") != "1" {
		t.Skip("skipped: it needs root and takes minutes; .ci/node runs it")
	}
	for _, program := range strings.Fields(`busybox conntrack containerd coredns ctr etcd helm ip iptables kube-apiserver
		kube-controller-manager kube-proxy kube-scheduler kubectl kubelet openssl prometheus runc setpriv traefik`) {
		testkit.Program(t, program)
	}
	argv := []string{"./node.sh", must.Get(os.Executable()), "-test.v", "-test.parallel=8", "-test.timeout=20m",
		"-test.run=" + flag.Lookup("test.run").Value.String()}
	cmd := process.Command(argv, []string{"MESHGATE_TEST_BINARY=" + testkit.Binary(t), gatewayCRDsVariable + "=" + downloadGatewayCRDs(t)})
	var output strings.Builder
	cmd.Stdout = io.MultiWriter(&output, os.Stdout)
	cmd.Stderr = cmd.Stdout
	// If this process is killed, the script still cleans up. The signal follows the thread.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == refusedCode {
		t.Skip("skipped: " + output.String())
	}
	must.Succeed(t, err)
}
