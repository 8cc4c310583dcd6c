package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

func pidLine(pid int) string { return strconv.Itoa(pid) + "\n" }

// writePIDFile replaces the file in one step, so that a reader never finds it
// empty. An empty path means that there is no pid file.
func writePIDFile(path string, pid int) error {
	if path == "" {
		return nil
	}
	// A rename would put a file in the place of a device such as /dev/null.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--pid-file %s: it is not a regular file", path)
	}
	err := replaceFile(path, pidLine(pid))
	if errors.Is(err, fs.ErrPermission) {
		// The file may have been made for this user in a folder that is not theirs.
		err = os.WriteFile(path, []byte(pidLine(pid)), 0o644)
	}
	if err != nil {
		return fmt.Errorf("--pid-file %s: %w", path, err)
	}
	return nil
}

func replaceFile(path, text string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = draft.WriteString(text)
	if err = errors.Join(err, draft.Chmod(0o644), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		os.Remove(draft.Name())
	}
	return err
}

// removePIDFile leaves a file that names another process.
func removePIDFile(path string) {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	if text, err := os.ReadFile(path); err == nil && string(text) == pidLine(os.Getpid()) {
		os.Remove(path)
	}
}
