package systemd

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

const variables = "# A=comment\r\n; B=too\n\n  PLAIN = a b \r\nDOUBLE=\"a \\\"b\\\"\nc\"\nSINGLE='a\\b'\nLONG=a\\\nb\nno sign\nHASH=a # b\nEMPTY=\nLAST=it's"

func TestEnvironmentFile(t *testing.T) {
	got := map[string]string{}
	parseEnvironmentFile(variables, got)
	want := map[string]string{"PLAIN": "a b", "DOUBLE": "a \"b\"\nc", "SINGLE": `a\b`, "LONG": "ab", "HASH": "a # b", "EMPTY": "", "LAST": "it's"}
	if !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzEnvironmentFile(f *testing.F) {
	f.Add(variables)
	f.Fuzz(func(t *testing.T, text string) {
		env := map[string]string{}
		parseEnvironmentFile(text, env)
		for name, value := range env {
			if !strings.Contains(text, name) || strings.ContainsAny(name, "=\n") || len(name)+len(value) >= len(text) {
				t.Errorf("%q=%q is not from the file", name, value)
			}
		}
	})
}

func TestProperties(t *testing.T) {
	file := filepath.Join(t.TempDir(), "variables")
	must.Succeed(t, os.WriteFile(file, []byte("A=file\nOPTIONS=--log-level debug\n"), 0o600))
	s := must.Get(parseProperties(`ExecStart={ path=/usr/bin/meshgate ; argv[]=/usr/bin/meshgate serve $OPTIONS ; ignore_errors=no ; pid=0 }
EnvironmentFiles=` + file + ` (ignore_errors=no)
EnvironmentFiles=` + file + `.absent (ignore_errors=yes)
Environment=A=unit "B=two words"
User=meshgate
Group=meshgate
SupplementaryGroups=ssl-cert adm
ProtectHome=yes
PrivateTmp=no
`))
	const want = "{[serve --log-level debug] map[A:file B:two words OPTIONS:--log-level debug] meshgate [meshgate ssl-cert adm] [/home /root /run/user]}"
	if got := fmt.Sprint(*s); got != want {
		t.Errorf("got %s", got)
	}
	if s, err := parseProperties("LoadState=not-found\n"); s != nil || err != nil {
		t.Errorf("no unit gave %v, %v", s, err)
	}
	if _, err := parseProperties("EnvironmentFiles=" + file + ".absent (ignore_errors=no)\n"); err == nil {
		t.Error("a missing file that the unit needs was passed over")
	}
}
