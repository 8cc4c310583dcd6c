package pump

import "golang.org/x/sys/unix"

// HungUp reports whether the other end is known to have closed, without reading.
func HungUp(stream Stream) (gone bool) {
	if socket, ok := stream.(*tcpStream); ok {
		socket.control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			gone = ready > 0
		})
	}
	return gone
}
