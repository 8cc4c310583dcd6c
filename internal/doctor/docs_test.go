package doctor

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit"
)

func TestTroubleshootingPageCoversEveryReasonAndStep(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(filepath.Join(testkit.Root(t), path))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	page := read("docs/troubleshooting.md")
	// The source is read so that a new reason cannot be left off a list here.
	reasons := regexp.MustCompile(`\bReason = "(\w+)"`).FindAllStringSubmatch(read("proxy/reason.go"), -1)
	if len(reasons) == 0 {
		t.Fatal("found no reasons in proxy/reason.go")
	}
	for _, reason := range reasons {
		if !regexp.MustCompile("\n\\| `" + reason[1] + "` \\| [^|\n]+ \\| [^|\n]+ \\|").MatchString(page) {
			t.Errorf("no row gives the cause and the fix of %s", reason[1])
		}
	}
	for _, c := range checks {
		if !strings.Contains(page, "\n| `"+c.name+"` | ") {
			t.Errorf("no row describes the step %s", c.name)
		}
	}
}
