package e2e

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestEveryCommandHasHelpWithExamplesAndIsDocumented(t *testing.T) {
	t.Parallel()
	overview := testkit.Run(t, "--help")
	serveExpect(t, overview, 0, "Examples:", "--route")
	manual, err := os.ReadFile(filepath.Join(testkit.Root(t), "docs", "commands.md"))
	must.Succeed(t, err)

	_, list, _ := strings.Cut(overview.Stdout, "Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	if !strings.HasPrefix(list, "  serve") {
		t.Fatalf("no list of commands: %s", overview)
	}
	for line := range strings.Lines(list) {
		name := strings.Fields(line)[0]
		if name == "help" {
			continue
		}
		help := testkit.Run(t, name, "--help")
		if help.Code != 0 || help.Stderr != "" || !strings.Contains(help.Stdout, "Examples:") {
			t.Errorf("%s --help: %s", name, help)
		}
		if !strings.Contains(string(manual), "`meshgate "+name) {
			t.Errorf("docs/commands.md does not list %s", name)
		}
	}
	serveExpect(t, testkit.Run(t, "help", "upgrade"), 0, "meshgate upgrade [flags]")
}

func TestBadUsageExits2AndNamesTheCause(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--rout a=b":               "--rout",
		"serve --listen":           "--listen",
		"--listen 127.0.0.1:99999": "--listen",
		"--route mesh.example.com": "--route",
		"--log-level loud":         "--log-level",
		"--config /no/such/file":   "/no/such/file",
		"srve":                     `"srve"`,
		"version now":              `"now"`,
		"help srve":                `"srve"`,
	} {
		result := testkit.Run(t, strings.Fields(args)...)
		if result.Code != 2 || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: want exit 2 and %q: %s", args, want, result)
		}
	}
	serveExpect(t, testkit.RunEnv(t, []string{"MESHGATE_LOG_FORMAT=xml"}), 2, "MESHGATE_LOG_FORMAT")
}

func TestVersionNamesVersionCommitAndGo(t *testing.T) {
	t.Parallel()
	want := regexp.MustCompile(`^meshgate \S+ \(commit \w+, go1\.\d+.*, ` + runtime.GOOS + `/\w+\)\n$`)
	for _, arg := range []string{"version", "--version"} {
		if result := testkit.Run(t, arg); result.Code != 0 || !want.MatchString(result.Stdout) {
			t.Errorf("%s: %s", arg, result)
		}
	}
}

func TestControlCommandsExit1WithoutAGateway(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(testkit.ShortDir(t), "absent.sock")
	for _, command := range []string{"reload", "upgrade"} {
		serveExpect(t, testkit.RunEnv(t, []string{"MESHGATE_CONTROL_SOCKET=" + socket}, command), 1, socket)
		serveExpect(t, testkit.Run(t, "--control-socket", socket, command), 1, socket)
	}
}

func TestAPortInUseExits1WithAdvice(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must.Succeed(t, err)
	defer taken.Close()
	address := taken.Addr().String()
	result := testkit.Run(t, "--listen", address)
	serveExpect(t, result, 1, address)
	if runtime.GOOS != "windows" {
		serveExpect(t, result, 1, "use another port")
	}
	serveExpect(t, testkit.Run(t, "--listen", "127.0.0.1:0", "--metrics-listen", address), 1, "--metrics-listen", address)
}

func TestAConfigKeyInTheWrongPlaceIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	file := testkit.WriteFile(t, t.TempDir(), "meshgate.yaml", "routes:\n  - host: a.example.com\n    backends: [127.0.0.1]\n    idle: 5m\n")
	serveExpect(t, testkit.Run(t, "--listen", "127.0.0.1:0", "--config", file), 2, "meshgate.yaml:4", "idle")
}
