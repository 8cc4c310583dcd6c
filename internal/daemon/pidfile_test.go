package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPIDFileIsRemovedOnlyByTheProcessThatItNames(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "pid")
	for _, c := range []struct{ pid, filesLeft int }{{os.Getpid() + 1, 1}, {os.Getpid(), 0}} {
		if err := writePIDFile(path, c.pid); err != nil {
			t.Fatal(err)
		}
		if text, _ := os.ReadFile(path); string(text) != pidLine(c.pid) {
			t.Errorf("the file holds %q", text)
		}
		removePIDFile(path)
		if left, _ := os.ReadDir(dir); len(left) != c.filesLeft {
			t.Errorf("with process %d in the file, %v is left", c.pid, left)
		}
	}
}

func TestAPIDFileThatCannotBeWrittenIsNamed(t *testing.T) {
	dir := t.TempDir()
	for _, path := range []string{dir, filepath.Join(dir, "absent", "pid")} {
		if err := writePIDFile(path, 2); err == nil || !strings.Contains(err.Error(), "--pid-file "+path) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
