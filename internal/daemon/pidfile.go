package daemon

import (
	"errors"
	"fmt"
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
	// The folder may be another user's or read-only, or its disk may be full.
	// None of those stops a file that exists from being written over.
	if replaceFile(path, pidLine(pid)) == nil {
		return nil
	}
	if err := overwriteFile(path, pidLine(pid)); err != nil {
		// A stale ID may soon be a stranger's, so no ID is better.
		if os.Remove(path) != nil {
			_ = os.Truncate(path, 0) // Nothing else is left to try.
		}
		return fmt.Errorf("--pid-file %s: %w", path, err)
	}
	return nil
}

// overwriteFile does not truncate first, which would give the file's block back to a full disk.
func overwriteFile(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}

func replaceFile(path, text string) error {
	draft, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) // Unless it has been renamed.
	_, err = draft.WriteString(text)
	if err := errors.Join(err, draft.Chmod(0o644), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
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

func (p *process) updatePIDFile(pid int) error {
	err := writePIDFile(p.flags.PIDFile, pid)
	if err != nil {
		p.log.Error("the pid file does not name the new process", "error", err)
	}
	return err
}
