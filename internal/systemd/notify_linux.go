package systemd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// replyTimeout allows for a systemd that is busy reloading its units.
const replyTimeout = 5 * time.Second

// Notify returns once systemd has acted on a notification, which may carry
// descriptors. Without a service manager it does nothing.
func Notify(state string, fds ...int) error {
	if !Supervised() {
		return nil
	}
	if err := send(state, fds...); err != nil {
		return err
	}
	// Notifications are handled in order, and this one's descriptor is closed when it is reached.
	closed, barrier, err := os.Pipe()
	if err != nil {
		return err
	}
	defer closed.Close()
	err = send("BARRIER=1", int(barrier.Fd()))
	barrier.Close()
	if err != nil {
		return err
	}
	_ = closed.SetReadDeadline(time.Now().Add(replyTimeout)) // Pipes have deadlines.
	if _, err := closed.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return fmt.Errorf("systemd did not answer: %w", err)
	}
	return nil
}

func send(state string, fds ...int) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	timeout := unix.NsecToTimeval(int64(replyTimeout))
	_ = unix.SetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout) // Without it a full queue only waits longer.
	for {
		err := unix.Sendmsg(socket, []byte(state), unix.UnixRights(fds...), &unix.SockaddrUnix{Name: os.Getenv(notifyVariable)}, 0)
		if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("notifying systemd", err)
		}
	}
}
