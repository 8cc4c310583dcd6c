package pump

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// None of the calls in this file can block, so they bypass Go's scheduler.
// They return a bare errno, which costs no allocation.

func receive(fd int, buf []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags, 0, 0)
	return int(n), errno
}

func send(fd int, data []byte, flags uintptr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)),
		flags|unix.MSG_NOSIGNAL, 0, 0)
	return int(n), errno
}

func splice(from, to, limit int) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(limit),
		unix.SPLICE_F_MOVE|unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}

// isReady reports whether a socket has one of the events, or has failed. Unlike
// a peek, it keeps to the socket's low-water mark, and leaves its error to be read.
func isReady(fd int, events int16) bool {
	socket, now := unix.PollFd{Fd: int32(fd), Events: events}, unix.Timespec{}
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&socket)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
		if errno != unix.EINTR {
			return n != 0
		}
	}
}

func closeFD(fd int) {
	_, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0)
}

// shutdown fails only on a dead socket, which its own event reports.
func shutdown(fd int, how uintptr) {
	_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), how, 0)
}

// setOption fails only on a dead socket, which its own event reports.
func setOption(fd, level, option, value int) {
	value32 := int32(value)
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&value32)), 4, 0)
}

// option returns zero for an option that the kernel lacks.
func option(fd, level, name int) int {
	var value int32
	readOption(fd, level, name, unsafe.Pointer(&value), 4)
	return int(value)
}

func readOption(fd, level, name int, value unsafe.Pointer, size uint32) {
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(name),
		uintptr(value), uintptr(unsafe.Pointer(&size)), 0)
}

func resetOnClose(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}

// queueLength returns zero for a socket that cannot be asked, which will deliver nothing more.
func queueLength(fd int, request uintptr) int {
	var length int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&length)))
	return int(length)
}

// sendQueue leaves Unread out, as only the count of a loss needs it.
func sendQueue(fd int) (q Queues) {
	q.Unacked = queueLength(fd, unix.SIOCOUTQ)
	if q.Unacked > 0 {
		q.Unsent = queueLength(fd, unix.SIOCOUTQNSD)
	}
	return q
}

func socketQueues(fd uintptr) Queues {
	q := sendQueue(int(fd))
	q.Unread = queueLength(int(fd), unix.SIOCINQ)
	return q
}

func accept(listener int) (int, netip.AddrPort, unix.Errno) {
	var addr unix.RawSockaddrInet6
	size := uint32(unix.SizeofSockaddrInet6)
	fd, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(listener), uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&size)),
		unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0, 0)
	return int(fd), decodeAddr(&addr), errno
}

func localAddr(fd int) netip.AddrPort {
	var addr unix.RawSockaddrInet6
	size := uint32(unix.SizeofSockaddrInet6)
	_, _, _ = unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&addr)), uintptr(unsafe.Pointer(&size)))
	return decodeAddr(&addr)
}

// connect starts a connection, whose result epoll reports.
func connect(to netip.AddrPort, unresponsive time.Duration) (int, error) {
	addr, size := encodeAddr(to)
	fd, err := unix.Socket(int(addr.Family), unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	tuneSocket(fd, unresponsive)
	// The last ACK of the handshake can ride with the hello, which is ready.
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
	_, _, errno := unix.RawSyscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&addr)), size)
	if errno != 0 && errno != unix.EINPROGRESS {
		closeFD(fd)
		return 0, os.NewSyscallError("connect", errno)
	}
	return fd, nil
}

// encodeAddr returns either family in the room of the larger one.
func encodeAddr(from netip.AddrPort) (addr unix.RawSockaddrInet6, size uintptr) {
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&addr.Port))[:], from.Port())
	if from.Addr().Is4() {
		addr.Family = unix.AF_INET
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&addr)).Addr = from.Addr().As4()
		return addr, unix.SizeofSockaddrInet4
	}
	addr.Family, addr.Addr, addr.Scope_id = unix.AF_INET6, from.Addr().As16(), zoneIndex(from.Addr().Zone())
	return addr, unix.SizeofSockaddrInet6
}

func decodeAddr(addr *unix.RawSockaddrInet6) netip.AddrPort {
	port := binary.BigEndian.Uint16((*[2]byte)(unsafe.Pointer(&addr.Port))[:])
	if addr.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(addr)).Addr), port)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(addr.Addr).Unmap(), port)
}

func zoneIndex(zone string) uint32 {
	if zone == "" {
		return 0
	}
	if link, err := net.InterfaceByName(zone); err == nil {
		return uint32(link.Index)
	}
	index, _ := strconv.ParseUint(zone, 10, 32)
	return uint32(index)
}

func duplicate(fd int) (int, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return copied, os.NewSyscallError("dup", err)
}

// growDescriptorTable sizes the kernel's table once. Each doubling stalls a
// threaded process for milliseconds, which would lengthen an upgrade's pause.
func growDescriptorTable(anyFD int) {
	const enough = 1 << 16
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return
	}
	if fd, err := unix.FcntlInt(uintptr(anyFD), unix.F_DUPFD_CLOEXEC, int(min(limit.Cur, enough))-1); err == nil {
		closeFD(fd)
	}
}

func tcpInfo(fd int) (info unix.TCPInfo) {
	readOption(fd, unix.IPPROTO_TCP, unix.TCP_INFO, unsafe.Pointer(&info), unix.SizeofTCPInfo)
	return info
}
