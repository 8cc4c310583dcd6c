//go:build linux

package compat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z]+) {2,}[A-Z]`)
	flagLine    = regexp.MustCompile(`^ +(?:(-\w), )?(--[\w-]+)(?:\[=\S+)?( \S+)?(?:  |\n|$)`)
	flagStart   = regexp.MustCompile(`(?m)^ {2,6}-`)
	// A default of several words is prose, and may be reworded.
	flagDefault = regexp.MustCompile(`\(default\s+("[^"]*"|[^\s)]+)\)\s*$`)
)

func commandFacts(t *testing.T, v version) facts {
	found := facts{}
	for _, command := range commandLine.FindAllStringSubmatch(succeed(t, v.run(t, "help")), -1) {
		name := command[1]
		found.addf("there is a command %s", name)
		help := strings.Replace(succeed(t, v.run(t, name, "--help")), "Flags of "+name, "Flags", 1)
		_, flags, _ := strings.Cut(help, "Flags:\n")
		flags, _, _ = strings.Cut(flags, "\n\n")
		for _, usage := range flagStart.Split(flags, -1)[1:] {
			flag := flagLine.FindStringSubmatch(" -" + usage)
			if flag == nil {
				t.Fatalf("%s --help describes a flag in a way that is not understood: %q", name, usage)
			}
			found.addf("%s takes %s (with a value: %t)", name, flag[2], flag[3] != "")
			if flag[1] != "" {
				found.addf("%s takes %s for %s", name, flag[1], flag[2])
			}
			if value := flagDefault.FindStringSubmatch(usage); value != nil {
				found.addf("%s %s defaults to %s", name, flag[2], strings.Trim(value[1], `"`))
			}
		}
	}
	return found
}

func TestCommandsAndFlags(t *testing.T) {
	released, current := versions(t)
	wantKept(t, commandFacts(t, released), commandFacts(t, current))
}

var (
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	pemFile   = regexp.MustCompile(`[\w-]+\.(crt|key)\b`)
)

// Each config file in the released tree and its docs must mean what it meant.
func TestConfigFiles(t *testing.T) {
	released, current := versions(t)
	files := map[string]string{}
	for _, path := range released.glob(t, "internal/config/testdata/*.yaml", "deploy/systemd/*.yaml") {
		files[path] = released.read(t, path)
	}
	stored := len(files)
	for _, page := range released.glob(t, "README.md", "docs/*.md") {
		for i, block := range yamlBlock.FindAllStringSubmatch(released.read(t, page), -1) {
			files[page+", example "+string(rune('a'+i))] = block[1]
		}
	}

	dir, leaf := t.TempDir(), testkit.NewCA(t, "mesh").Node("gateway", "localhost")
	before, after, accepted := facts{}, facts{}, 0
	for name, text := range files {
		for _, file := range pemFile.FindAllString(text, -1) {
			content := leaf.CertPEM
			if strings.HasSuffix(file, ".key") {
				content = leaf.KeyPEM
			} else if strings.HasSuffix(file, "ca.crt") {
				content = leaf.CA.PEM()
			}
			must.Succeed(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
		}
		path := testkit.WriteFile(t, dir, "meshgate.yaml", text)
		old := released.run(t, "check", "--json", "--config", path)
		if old.Code != 0 && strings.Contains(name, ".md") {
			continue // The docs show other programs' YAML too.
		}
		accepted++
		before.addSettings(t, name, succeed(t, old))
		if now := current.run(t, "check", "--json", "--config", path); now.Code != 0 {
			t.Errorf("%s is refused: %s", name, now.Stderr)
		} else {
			after.addSettings(t, name, now.Stdout)
		}
	}
	if accepted <= stored {
		t.Error("none of the docs' examples was tried")
	}
	wantKept(t, before, after)
}

func (f facts) addSettings(t *testing.T, file, report string) {
	walkJSON(t, "", json.RawMessage(report), func(path, value string) {
		if !strings.HasPrefix(path, ".warnings") {
			f.addf("%s sets %s to %s", file, path, value)
		}
	})
}
