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

func sampleSocket(fd int) Sample {
	info := tcpInfo(fd)
	return Sample{
		Queues:        socketQueues(uintptr(fd)),
		RoundTrip:     time.Duration(info.Rtt) * time.Microsecond,
		SinceData:     time.Duration(info.Last_data_recv) * time.Millisecond,
		Sent:          info.Data_segs_out,
		Retransmitted: info.Total_retrans,
		Congestion:    congestionOf(fd),
	}
}

func (p *pair) Sample(side Side) (s Sample) {
	if leg := &p.legs[side]; leg.tag != 0 {
		s = sampleSocket(leg.fd)
		s.Held = leg.held()
	}
	return s
}

func (s *tcpStream) Sample() (sample Sample) {
	s.control(func(fd uintptr) { sample = sampleSocket(int(fd)) })
	return sample
}
