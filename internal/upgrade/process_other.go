//go:build !linux

package upgrade

import (
	"errors"
	"net"
)

// Possible says why this process cannot be replaced.
func Possible() error {
	return errors.New("upgrades in place work only on Linux; restart meshgate instead")
}

func (*Successor) spawn() error                { return Possible() }
func inheritedChannel() (*net.UnixConn, error) { return nil, nil }
func killGroup(int)                            {}
func joinGroup(int)                            {}
