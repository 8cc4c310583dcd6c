//go:build !linux

package handover

import (
	"errors"
	"net"
	"time"

	"github.com/meshgate/meshgate/internal/sockets"
)

// Possible says why this process cannot be replaced.
func Possible() error {
	return errors.New("upgrades in place work only on Linux; restart meshgate instead")
}

func (*Successor) spawn() error                { return Possible() }
func inheritedChannel() (*net.UnixConn, error) { return nil, nil }
func killGroup(int)                            {}
func joinGroup(int)                            {}

// Store fails: only Linux has systemd.
func Store([]sockets.Socket, State) (int, error) { return 0, errors.ErrUnsupported }

type restart struct{}

func unpack(int, time.Duration) (*restart, []sockets.Socket, error) { return nil, nil, nil }
func (*restart) load(State, func()) (int, error)                    { return 0, errors.ErrUnsupported }
func (*restart) close()                                             {}
