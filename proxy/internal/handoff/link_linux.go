package handoff

import (
	"io"
	"net"

	"golang.org/x/sys/unix"
)

type unixLink struct{ *net.UnixConn }

// Over returns a link over a Unix stream socket.
func Over(conn *net.UnixConn) Link { return unixLink{conn} }

func (l unixLink) WriteSockets(data []byte, sockets []int) error {
	var rights []byte
	if len(sockets) > 0 {
		rights = unix.UnixRights(sockets...)
	}
	n, _, err := l.WriteMsgUnix(data, rights, nil)
	if err == nil && n < len(data) {
		_, err = l.Write(data[n:])
	}
	return err
}

func (l unixLink) ReadSockets(data []byte) (sockets []int, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxFrameSockets))
	n, controlSize, _, _, err := l.ReadMsgUnix(data, control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return nil, err
	}
	for i := range messages {
		if fds, err := unix.ParseUnixRights(&messages[i]); err == nil {
			sockets = append(sockets, fds...)
		}
	}
	_, err = io.ReadFull(l, data[n:])
	return sockets, err
}

func (unixLink) CloseSocket(fd int) { unix.Close(fd) }
