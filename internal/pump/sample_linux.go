package pump

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func tcpInfo(fd int) (info unix.TCPInfo) {
	readOption(fd, unix.IPPROTO_TCP, unix.TCP_INFO, unsafe.Pointer(&info), unix.SizeofTCPInfo)
	return info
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
