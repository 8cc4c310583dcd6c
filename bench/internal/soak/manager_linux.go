package soak

import (
	"fmt"
	"net"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/handover"
)

const restartSignal = unix.SIGUSR1

// manager stands in for systemd's descriptor store, which carries links across a restart.
type manager struct {
	socket  *net.UnixConn
	serving sync.WaitGroup

	mu     sync.Mutex
	stored []*os.File
}

func startManager(path string) (*manager, error) {
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	m := &manager{socket: socket}
	m.serving.Go(m.serve)
	return m, nil
}

func (m *manager) serve() {
	text, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	for {
		n, controlSize, _, _, err := m.socket.ReadMsgUnix(text, control)
		if err != nil {
			return
		}
		var files []*os.File
		if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
			fds, _ := unix.ParseUnixRights(&messages[0]) // Nothing else is asked for.
			for _, fd := range fds {
				files = append(files, os.NewFile(uintptr(fd), "stored"))
			}
		}
		m.mu.Lock()
		switch notice := string(text[:n]); {
		case strings.Contains(notice, "FDSTORE=1"):
			m.stored, files = append(m.stored, files...), nil
		case strings.Contains(notice, "FDSTOREREMOVE=1"):
			m.stored, files = nil, m.stored
		}
		m.mu.Unlock()
		closeAll(files) // That also answers a barrier.
	}
}

// launch returns the command, environment and files with which systemd would start argv.
func (m *manager) launch(argv []string) (command, env []string, files []*os.File) {
	m.mu.Lock()
	defer m.mu.Unlock()
	env = []string{"NOTIFY_SOCKET=" + m.socket.LocalAddr().String()}
	if len(m.stored) == 0 {
		return argv, env, nil
	}
	names := strings.Repeat(":"+handover.StoreName, len(m.stored))[1:]
	env = append(env, fmt.Sprint("LISTEN_FDS=", len(m.stored)), "LISTEN_FDNAMES="+names)
	return append([]string{"sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, argv...), env, m.stored
}

func (m *manager) close() {
	m.socket.Close()
	m.serving.Wait()
	closeAll(m.stored)
}

func closeAll(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}
