package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	socketName = "control.sock"
	// A site has a name of its own, since it may share a host with a gateway.
	siteSocketName    = "connect.sock"
	siteServiceSocket = "/run/meshgate-connect/control.sock"
	// serviceDirectory is the RuntimeDirectory of the systemd unit.
	serviceDirectory = "/run/meshgate"
	maxSocketPath    = len(syscall.RawSockaddrUnix{}.Path) - 1
)

var errSocketInUse = errors.New("another process is listening on it; give each gateway its own --control-socket")

// defaultDirectories lists where a user's control socket may be, best first.
// None depends on HOME or a user name, which a container may lack.
func defaultDirectories() []string {
	var directories []string
	if run := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(run) {
		directories = append(directories, filepath.Join(run, "meshgate"))
	}
	if checkPrivate(serviceDirectory) == nil {
		directories = append(directories, serviceDirectory)
	}
	return append(directories, temporaryDirectories()...)
}

// ListenControl binds the control socket at path, or at the default path if that is
// empty. It replaces a socket that a dead process left, and nothing else.
// Closing the listener leaves the file, since an upgrade may have passed it on.
func ListenControl(path string, atSite bool) (*net.UnixListener, error) {
	if path != "" {
		return listenAt(path)
	}
	name := socketName
	if atSite {
		name = siteSocketName
	}
	var failures []string
	for _, directory := range defaultDirectories() {
		listener, err := listenInPrivate(directory, name)
		// Clients would never look past a live socket, so neither may we.
		if err == nil || errors.Is(err, errSocketInUse) {
			return listener, err
		}
		failures = append(failures, err.Error())
	}
	return nil, fmt.Errorf("no place for the control socket, so set --control-socket: %s", strings.Join(failures, "; "))
}

func listenInPrivate(directory, name string) (*net.UnixListener, error) {
	if err := os.Mkdir(directory, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := checkPrivate(directory); err != nil {
		return nil, err
	}
	return listenAt(filepath.Join(directory, name))
}

func listenAt(path string) (*net.UnixListener, error) {
	listener, err := bind(asFile(path))
	if err != nil {
		return nil, fmt.Errorf("control socket %s: %w", path, err)
	}
	return listener, nil
}

func bind(path string) (*net.UnixListener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path has %d bytes and the system allows %d", len(path), maxSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	defer lockDirectory(filepath.Dir(path))()
	if err := removeStale(path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: restrictBeforeBind}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		_ = listener.Close()
		return nil, err
	}
	unixListener := listener.(*net.UnixListener)
	unixListener.SetUnlinkOnClose(false)
	return unixListener, nil
}

// asFile keeps a leading @ from naming an abstract socket, which has no
// permissions and so would be open to every user.
func asFile(path string) string {
	if strings.HasPrefix(path, "@") {
		return "./" + path
	}
	return path
}

// removeStale removes the socket at path if nobody listens on it.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something other than a socket is there")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
		return errSocketInUse
	}
	if !errors.Is(err, errRefused) {
		return fmt.Errorf("cannot tell whether it is in use: %w", err)
	}
	return os.Remove(path)
}
