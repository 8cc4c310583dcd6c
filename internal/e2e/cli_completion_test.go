package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// Each script loads the completion from ./_meshgate, and prints what its shell offers for the line in $LINE.
var completers = map[string]string{
	"bash": `source /usr/share/bash-completion/bash_completion; source ./_meshgate
compopt() { :; } # Bash allows it only in its line editor.
COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_TYPE=37
read -ra COMP_WORDS <<<"${LINE//=/ = }"
[[ $LINE == *" " ]] && COMP_WORDS+=("")
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
__start_meshgate
# With no offer and no refusal, bash itself offers the files.
[[ ${#COMPREPLY[@]} == 0 && $(meshgate __complete ${LINE#meshgate} 2>/dev/null) == :0 ]] && COMPREPLY=($(compgen -f "${LINE##* }"))
printf '%s\n' "${COMPREPLY[@]}"`,
	"fish": `source ./_meshgate; complete --do-complete $LINE | string replace -r '\t.*' '' | string replace -r '^--.*=' ''`,
	// Zsh completes only in its line editor, so this types the line into a terminal.
	"zsh": `cat >rc <<'END'
fpath=($PWD $fpath); autoload compinit; compinit -uD
compadd() {
	if (( ! ${@[(I)-[ODA]]} )); then local -a found; builtin compadd -O found "$@"; print -rl -- $found >>offered; fi
	builtin compadd "$@"
}
comppostfuncs=(exit)
END
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell 'source ./rc'
zpty -wn shell "$LINE"$'\t'
zpty -r shell >/dev/null
cat offered 2>/dev/null; true`,
}

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	for shell, script := range completers {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			program, dir := testkit.Program(t, shell), t.TempDir()
			if _, err := os.Stat("/usr/share/bash-completion/bash_completion"); shell == "bash" && err != nil {
				t.Skip("bash-completion is not installed")
			}
			path := "PATH=" + filepath.Dir(testkit.Binary(t)) + string(os.PathListSeparator) + os.Getenv("PATH")
			testkit.WriteFile(t, dir, "_meshgate", testkit.Run(t, "completion", shell).Stdout)
			testkit.WriteFile(t, dir, "gateway.yaml", "")
			must.Succeed(t, os.Mkdir(filepath.Join(dir, "gates"), 0o755))
			for line, want := range map[string]string{
				"meshgate do":                        "doctor",
				"meshgate help rel":                  "reload",
				"meshgate --kubec":                   "--kubeconfig",
				"meshgate --status-page --log-f":     "--log-format",
				"meshgate doctor --rec":              "--receptor-config",
				"meshgate serve --log-level ":        "debug error info warn",
				"meshgate serve --log-format=j":      "json",
				"meshgate --engine ":                 "auto portable",
				"meshgate connect --transport ":      "auto quic tcp tls",
				"meshgate status --state he":         "held hello",
				"meshgate status --peer ":            "",
				"meshgate check --config gatew":      "gateway.yaml",
				"meshgate check --base-dir gate":     "gates",
				"meshgate nodes --merge gatew":       "gateway.yaml",
				"meshgate nodes --mer":               "--merge",
				"meshgate doctor wss://a:1 --js":     "--json",
				"meshgate disconnect 7 --con":        "--control-socket",
				"meshgate completion f":              "fish",
				"meshgate connect --all-namespaces-": "",
			} {
				if shell == "fish" && want == "gates" {
					want = "gates gateway.yaml" // Cobra's script for fish cannot offer folders alone.
				}
				os.Remove(filepath.Join(dir, "offered"))
				cmd := process.Command([]string{program, "-c", script}, []string{"LINE=" + line, "HOME=" + dir, "TERM=xterm", path})
				cmd.Dir = dir
				result := testkit.RunCommand(t, cmd)
				// Zsh and fish also offer near misses, and mark a folder or a flag that takes a value.
				typed := line[strings.LastIndexAny(line, " =")+1:]
				offered := slices.DeleteFunc(strings.Fields(strings.NewReplacer("/", "", "=", "").Replace(result.Stdout)),
					func(word string) bool { return !strings.HasPrefix(word, typed) })
				slices.Sort(offered)
				if got := strings.Join(slices.Compact(offered), " "); got != want || result.Stderr != "" {
					t.Errorf("%q offers %q, want %q: %v", line, got, want, result)
				}
			}
		})
	}
}

func TestCompletionNamesTheShells(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"completion"}, {"completion", "csh"}, {"completion", "bash", "zsh"}} {
		if result := testkit.Run(t, args...); result.Code != 2 || !strings.Contains(result.Stderr, "bash, zsh or fish") {
			t.Errorf("%v: %v", args, result)
		}
	}
}

func TestManPageHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	source := testkit.WriteFile(t, t.TempDir(), "meshgate.1", testkit.Run(t, "man").Stdout)
	page := testkit.RunCommand(t, process.Command([]string{testkit.Program(t, "man"), "--warnings", "-l", source}, []string{"MANWIDTH=120", "LC_ALL=C"}))
	if page.Code != 0 || page.Stderr != "" {
		t.Fatal(page)
	}
	_, list, _ := strings.Cut(testkit.Run(t, "--help").Stdout, "Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		name := strings.Fields(line)[0]
		flags := regexp.MustCompile(`--[a-z-]+`).FindAllString(testkit.Run(t, name, "--help").Stdout, -1)
		for _, want := range append(flags, "\n   meshgate "+name) {
			if !strings.Contains(page.Stdout, want) {
				t.Errorf("the page lacks %q of %s", want, name)
			}
		}
	}
}
