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

var pemFile = regexp.MustCompile(`[\w-]+\.(crt|key)\b`)

// settingsOf checks a config file beside the certificates that it names.
func settingsOf(t *testing.T, binary, text string) facts {
	dir, leaf := t.TempDir(), testkit.NewCA(t, "mesh").Node("gateway", "localhost")
	for _, file := range pemFile.FindAllString(text, -1) {
		content := leaf.CertPEM
		if strings.HasSuffix(file, ".key") {
			content = leaf.KeyPEM
		} else if strings.HasSuffix(file, "ca.crt") {
			content = leaf.CA.PEM()
		}
		must.Succeed(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
	}
	report := succeed(t, run(t, binary, "check", "--json", "--config", testkit.WriteFile(t, dir, "meshgate.yaml", text)))
	found := facts{}
	walkJSON(t, "", json.RawMessage(strings.ReplaceAll(report, dir, ".")), func(path, value string) {
		if !strings.HasPrefix(path, ".warnings") {
			found.addf("%s is %s", path, value)
		}
	})
	return found
}

func TestStoredConfigFilesMeanWhatTheyMeant(t *testing.T) {
	t.Parallel()
	for _, sample := range samples(t, "config*/*.yaml") {
		t.Run(filepath.Base(sample), func(t *testing.T) {
			wantKept(t, storedFacts(sample), settingsOf(t, testkit.Binary(t), read(sample)))
		})
	}
}
