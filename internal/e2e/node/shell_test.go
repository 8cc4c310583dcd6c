//go:build linux

package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// patience bounds each command and each wait. Only a failure uses it up.
const patience = 4 * time.Minute

// onNode is a command that executes another in the node's network.
var onNode = []string{"nsenter", "--target=1", "--net"}

// try runs a script at the root of the repository, where meshgate is a command, and returns all its output.
func try(t *testing.T, script string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", fmt.Sprintf("meshgate() { %q \"$@\"; }\n%s", testkit.Binary(t), script))
	cmd.Dir, cmd.WaitDelay = testkit.Root(t), time.Second
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// shell is try for a script that must succeed.
func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := try(t, script)
	if err != nil {
		t.Fatalf("%s\n%v:\n%s", script, err, output)
	}
	return output
}

// await calls attempt until it succeeds. what completes "waiting for".
func await(t *testing.T, what string, attempt func() (seen string, done bool)) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Second) {
		seen, done := attempt()
		if done {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s; the last try gave:\n%s", what, seen)
		}
	}
}

// awaitOutput runs a script until it succeeds and prints some text.
func awaitOutput(t *testing.T, script, text string) {
	t.Helper()
	await(t, script+" to print "+text, func() (string, bool) {
		output, err := try(t, script)
		return output, err == nil && strings.Contains(output, text)
	})
}

var codeBlock = regexp.MustCompile("(?s)```(?:sh|yaml)\n(.*?)```")

// fromDocs returns the first block of code on a page that has some text.
func fromDocs(t *testing.T, page, text string) string {
	t.Helper()
	for _, block := range codeBlock.FindAllStringSubmatch(string(must.Get(os.ReadFile(filepath.Join(testkit.Root(t), "docs", page)))), -1) {
		if strings.Contains(block[1], text) {
			return block[1]
		}
	}
	t.Fatalf("no code on %s has %q", page, text)
	return ""
}
