package handover

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

type channelMedium struct{ *net.UnixConn }

func overChannel(conn *net.UnixConn) medium { return channelMedium{conn} }

func (s channelMedium) WriteSockets(data []byte, sockets []int) error {
	n, _, err := s.WriteMsgUnix(data, unix.UnixRights(sockets...), nil)
	if err == nil && n < len(data) {
		_, err = s.Write(data[n:])
	}
	return err
}

func (s channelMedium) ReadSockets(data []byte) ([]int, error) {
	rights := make([]byte, unix.CmsgSpace(4*maxSockets))
	n, controlSize, _, _, err := s.ReadMsgUnix(data, rights)
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(s, data[n:])
	return parseRights(rights[:controlSize]), err
}

func (channelMedium) CloseSockets(fds []int) { closeAll(fds...) }

// parseRights returns the descriptors in a rights message that the kernel wrote.
func parseRights(rights []byte) (sockets []int) {
	messages, _ := unix.ParseSocketControlMessage(rights)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // A message of another kind has none.
		sockets = append(sockets, fds...)
	}
	return sockets
}

func inheritedChannel() (*net.UnixConn, error) {
	value, set := os.LookupEnv(channelVariable)
	if !set {
		return nil, nil
	}
	os.Unsetenv(channelVariable)
	fd, err := strconv.Atoi(value)
	if err == nil {
		_, err = syscall.Getsockname(fd)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is set, but not by an upgrade: %w", channelVariable, err)
	}
	return openChannel(fd)
}

// openChannel takes ownership of fd.
func openChannel(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "upgrade channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	channel, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, fmt.Errorf("descriptor %d is not a Unix socket", fd)
	}
	return channel, nil
}
