package handover

import (
	"os"
	"os/exec"
	"path/filepath"
)

// executable returns the path by which this process was started. Symbolic
// links stay unresolved, so that swapping one installs a new release. Call it
// at start, while the file is still the one that runs.
func executable() (string, error) {
	running, err := os.Executable()
	if err != nil {
		return "", err
	}
	// Whoever starts a process can put anything in its first argument.
	if named, err := exec.LookPath(os.Args[0]); err == nil && sameFile(named, running) {
		return filepath.Abs(named)
	}
	return running, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
