package pump

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unique"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fewestLosses tells a lossy path from a stray retransmission.
const fewestLosses = 3

// gainsFromBBR judges by the least round trip, since late acknowledgements swell the
// mean of a short path too. But a load balancer that answers the handshake itself
// leaves a least one that is only its own. So where segments are lost, the mean counts.
func gainsFromBBR(info *unix.TCPInfo) bool {
	least, mean := time.Duration(info.Min_rtt)*time.Microsecond, time.Duration(info.Rtt)*time.Microsecond
	return mean >= LongPath && (least >= LongPath || info.Total_retrans >= info.Dsack_dups+fewestLosses)
}

// optionalCongestion is one that the kernel may lack. For a privileged process, each
// request for it then runs modprobe and waits, so a refusal holds for a second.
type optionalCongestion struct {
	name    string
	retryAt atomic.Int64
}

var bbr = optionalCongestion{name: "bbr"}

func (c *optionalCongestion) set(fd int, now instant) bool {
	if now < instant(c.retryAt.Load()) {
		return false
	}
	err := unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, c.name)
	if errors.Is(err, unix.ENOENT) {
		c.retryAt.Store(int64(now + time.Second))
	}
	return err == nil
}

func setCongestion(fd int, choice string) (changed bool) {
	switch choice {
	case CongestionSystem:
		return false
	case "", CongestionAuto:
		info := tcpInfo(fd)
		return gainsFromBBR(&info) && !IsBBR(congestionOf(fd)) && bbr.set(fd, clock())
	}
	// The kernel takes the name that a socket already has as no change, and keeps its state.
	return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, choice) == nil
}

func (p *pair) SetCongestion(choice string) bool { return setCongestion(p.legs[Peer].fd, choice) }

// congestionOf returns a string that all sockets with that algorithm share.
func congestionOf(fd int) string {
	var name [maxCongestionName + 1]byte
	readOption(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, unsafe.Pointer(&name), uint32(len(name)))
	return unique.Make(unix.ByteSliceToString(name[:])).Value()
}

// SystemCongestion returns the name that a new socket has, or nothing if it cannot tell.
func SystemCongestion() string {
	fd, _ := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0) // Without one, there is no name.
	defer closeFD(fd)
	return congestionOf(fd)
}

func tryCongestion(name string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer closeFD(fd)
		err = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, name)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("the kernel has no congestion control %[1]s; on the host, run: modprobe tcp_%[1]s", name)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("the congestion control %s is not in the host's net.ipv4.tcp_allowed_congestion_control", name)
	}
	return os.NewSyscallError("setsockopt", err)
}

func (s *Sample) readPath(fd int) {
	info := tcpInfo(fd)
	s.RoundTrip = time.Duration(info.Rtt) * time.Microsecond
	s.SinceData = time.Duration(info.Last_data_recv) * time.Millisecond
	s.Sent, s.Retransmitted = info.Data_segs_out, info.Total_retrans
	s.Congestion = congestionOf(fd)
}

func (p *pair) Sample(side Side) (s Sample) {
	if leg := &p.legs[side]; leg.tag != 0 {
		s.Queues, s.Held = socketQueues(uintptr(leg.fd)), leg.held()
		s.readPath(leg.fd)
	}
	return s
}
