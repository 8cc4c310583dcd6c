//go:build !linux

package handover

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

// Possible says why this process cannot be replaced.
func Possible() error {
	return errors.New("upgrades in place work only on Linux; restart meshgate instead")
}

// Store fails: only Linux has systemd.
func Store([]Socket, State) (int, error) { return 0, errors.ErrUnsupported }

// ListenUDPOver fails: only Linux binds over a socket that is still open.
func ListenUDPOver(running *net.UDPConn, address string) (*net.UDPConn, error) {
	return nil, fmt.Errorf("%s overlaps the running tunnel's address, %s; reload without the tunnel block first",
		address, running.LocalAddr())
}

func executable() (string, error)              { return os.Executable() }
func (*Successor) spawn() error                { return Possible() }
func inheritedChannel() (*net.UnixConn, error) { return nil, nil }
func overChannel(*net.UnixConn) medium         { return nil }
func killGroup(int)                            {}
func joinGroup(int)                            {}
func closeAll(...int)                          {}

func (*Inheritance) fromSystemd() error { return nil }
func (*Sockets) adopt([]Socket) error   { return nil }

func duplicate[T io.Closer](*Socket, func(*os.File) (T, error)) (none T, err error) { return none, nil }
