//go:build unix

package admin

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const errRefused = syscall.ECONNREFUSED

// temporaryDirectories ends with /dev/shm, the one place that a container with
// a read-only root can write to.
func temporaryDirectories() []string {
	name := fmt.Sprintf("meshgate-%d", os.Geteuid())
	return []string{filepath.Join(os.TempDir(), name), filepath.Join("/dev/shm", name)}
}

// checkPrivate makes sure that no other user can put a socket in directory.
func checkPrivate(directory string) error {
	info, err := os.Lstat(directory)
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok || !info.IsDir() || int(stat.Uid) != os.Geteuid() || info.Mode().Perm()&0o022 != 0 {
		return fmt.Errorf("%s is not a directory that only this user can write to", directory)
	}
	return nil
}

// restrictBeforeBind leaves no moment at which others could connect: Linux
// gives the file the mode of the unbound socket. Other systems refuse the call.
func restrictBeforeBind(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
}

// lockDirectory keeps two gateways from both finding a socket stale, and one
// then removing the other's. Anyone who can read the directory can hold the
// lock, so after a second it goes on without.
func lockDirectory(path string) (unlock func()) {
	directory, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	for range 100 {
		err := syscall.Flock(int(directory.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return func() { _ = directory.Close() }
}
