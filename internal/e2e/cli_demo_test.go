package e2e

import (
	"os"
	"regexp"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

func TestDemoCarriesTrafficAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cmd := process.Command([]string{testkit.Binary(t), "demo"}, []string{"HOME=" + dir, "TMPDIR=" + dir})
	cmd.Dir = dir
	result := testkit.RunCommand(t, cmd)
	if result.Code != 0 || result.Stderr != "" {
		t.Fatal(result)
	}
	for pattern, want := range map[string]int{
		`checksums match`:                         3,
		`mesh\.example\.com .* 2\.\d\d MiB +2\.`:  3,
		`(?s)is killed.*resumed.*still matches`:   1,
		`unrecognized name`:                       1,
		`reason=no_route sni=typo\.example\.com`:  1,
		`meshgate --route mesh\.example\.com=hop`: 1,
	} {
		if got := len(regexp.MustCompile(pattern).FindAllString(result.Stdout, -1)); got != want {
			t.Errorf("%q appears %d times, want %d:\n%s", pattern, got, want, result.Stdout)
		}
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v, %v", left, err)
	}
}
