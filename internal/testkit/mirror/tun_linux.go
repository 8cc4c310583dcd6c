package mirror

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// openTUN makes a point-to-point link that lasts until it is closed.
func openTUN(own, far netip.Addr, mtu int) (io.ReadWriteCloser, error) {
	device, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("%w: /dev/net/tun: %w", ErrNoTUN, err)
	}
	if err := configureTUN(device, own, far, mtu); err != nil {
		unix.Close(device)
		return nil, fmt.Errorf("%w: %w", ErrNoTUN, err)
	}
	return os.NewFile(uintptr(device), "tun"), nil
}

func configureTUN(device int, own, far netip.Addr, mtu int) error {
	request, err := unix.NewIfreq("mirror%d")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(device, unix.TUNSETIFF, request); err != nil {
		return err
	}
	control, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(control)
	setAddress := func(call uint, address netip.Addr) error {
		return errors.Join(request.SetInet4Addr(address.AsSlice()), unix.IoctlIfreq(control, call, request))
	}
	if err := errors.Join(setAddress(unix.SIOCSIFADDR, own), setAddress(unix.SIOCSIFDSTADDR, far)); err != nil {
		return err
	}
	request.SetUint32(uint32(mtu))
	if err := unix.IoctlIfreq(control, unix.SIOCSIFMTU, request); err != nil {
		return err
	}
	// The default queue would drop packets whenever this process ran late.
	request.SetUint32(maxInFlight)
	if err := unix.IoctlIfreq(control, unix.SIOCSIFTXQLEN, request); err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(control, unix.SIOCSIFFLAGS, request)
}
