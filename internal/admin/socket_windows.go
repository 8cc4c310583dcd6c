package admin

import (
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

const errRefused = windows.WSAECONNREFUSED

// On Windows the temporary directory is the user's own, and what is made in
// it inherits its access list.
func temporaryDirectories() []string {
	return []string{filepath.Join(os.TempDir(), "meshgate")}
}

func checkPrivate(directory string) error {
	if directory == serviceDirectory {
		return os.ErrNotExist
	}
	_, err := os.Stat(directory)
	return err
}

func restrictBeforeBind(_, _ string, _ syscall.RawConn) error { return nil }

func lockDirectory(string) (unlock func()) { return func() {} }
