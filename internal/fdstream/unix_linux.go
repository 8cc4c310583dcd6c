package fdstream

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

type unixStream struct{ *net.UnixConn }

// Over returns a stream over a Unix stream socket.
func Over(conn *net.UnixConn) Stream { return unixStream{conn} }

func (s unixStream) WriteSockets(data []byte, sockets []int) error {
	var rights []byte
	if len(sockets) > 0 {
		rights = unix.UnixRights(sockets...)
	}
	n, _, err := s.WriteMsgUnix(data, rights, nil)
	if err == nil && n < len(data) {
		_, err = s.Write(data[n:])
	}
	return err
}

func (s unixStream) ReadSockets(data []byte) ([]int, error) {
	control := make([]byte, unix.CmsgSpace(4*MaxSockets))
	n, controlSize, _, _, err := s.ReadMsgUnix(data, control)
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(s, data[n:])
	return parseRights(control[:controlSize]), err
}

func (unixStream) CloseSocket(fd int) { unix.Close(fd) }

// parseRights returns the descriptors in a control message that the kernel wrote.
func parseRights(control []byte) (sockets []int) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for i := range messages {
		if fds, err := unix.ParseUnixRights(&messages[i]); err == nil {
			sockets = append(sockets, fds...)
		}
	}
	return sockets
}
