package testkit

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// insideVariable is set for a test process that has a namespace of its own.
const insideVariable = "MESHGATE_TEST_IN_NAMESPACE"

// InNamespace moves a test into a network namespace that has only loopback:
//
//	if !testkit.InNamespace(t) {
//		return
//	}
//
// It runs the test again in a new process, where it returns true, and takes
// over that outcome. It skips where namespaces are not allowed.
func InNamespace(t *testing.T) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		Namespace{t: t}.Run("ip", "link", "set", "lo", "up")
		return true
	}
	Program(t, "ip")
	self, err := os.Executable()
	must.Succeed(t, err)
	env := []string{insideVariable + "=1"}
	if buildDir != "" {
		env = append(env, binaryVariable+"="+Binary(t))
	}
	cmd := process.Command([]string{self, "-test.v", "-test.timeout=9m", "-test.run=" + exactTest(t.Name())}, env)
	unshareNetwork(t, cmd)
	child, err := process.Start(cmd, WriteFile(t, t.TempDir(), "output", ""))
	if err != nil {
		t.Skipf("skipped: cannot make a network namespace: %v", err)
	}
	defer child.Kill()
	switch code, output := child.ExitCode(), child.Log(); {
	case code == 0 && strings.Contains(output, "--- SKIP: "+t.Name()+" "):
		t.Skipf("skipped in its namespace:\n%s", output)
	case code != 0 || !strings.Contains(output, "--- PASS: "+t.Name()+" "):
		t.Fatalf("failed in its namespace:\n%s", output)
	default:
		t.Log(output)
	}
	return false
}

func exactTest(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

// Namespace is a network namespace of a test that is [InNamespace].
type Namespace struct {
	// Prefix is a command that executes another in the namespace.
	Prefix []string

	t   testing.TB
	pid int
}

// OwnNamespace returns the namespace that the test itself is in.
func OwnNamespace(t testing.TB) Namespace {
	t.Helper()
	if os.Getenv(insideVariable) == "" {
		t.Fatal("call testkit.InNamespace first, to keep off the machine's own network")
	}
	return Namespace{t: t, pid: os.Getpid()}
}

// NewNamespace makes one more namespace, with loopback up.
func NewNamespace(t testing.TB) Namespace {
	t.Helper()
	n := OwnNamespace(t)
	holder := process.Command([]string{Program(t, "sleep"), "3600"}, nil)
	unshareNetwork(t, holder)
	n.pid = StartCommand(t, holder).PID()
	n.Prefix = []string{Program(t, "nsenter"), "--net", "--target", strconv.Itoa(n.pid)}
	n.Run("ip", "link", "set", "lo", "up")
	return n
}

// Run runs a program, such as ip or nft, in the namespace. It must succeed.
func (n Namespace) Run(program string, args ...string) string {
	n.t.Helper()
	argv := slices.Concat(n.Prefix, []string{Program(n.t, program)}, args)
	result := RunCommand(n.t, process.Command(argv, nil))
	if result.Code != 0 {
		n.t.Fatalf("%v: %v", argv, result)
	}
	return result.Stdout
}

// Connect joins two namespaces with a veth pair whose ends both have this
// name, and gives each end an address such as "10.0.0.1/24".
func (n Namespace) Connect(other Namespace, device, address, otherAddress string) {
	n.t.Helper()
	n.Run("ip", "link", "add", device, "type", "veth", "peer", "name", device, "netns", strconv.Itoa(other.pid))
	n.bringUp(device, address)
	other.bringUp(device, otherAddress)
}

func (n Namespace) bringUp(device, address string) {
	n.t.Helper()
	n.Run("ip", "address", "add", address, "dev", device)
	n.Run("ip", "link", "set", device, "up")
}
