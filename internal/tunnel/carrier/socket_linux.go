package carrier

import (
	"encoding/binary"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/pump"
)

const (
	trainsPerRead = 4
	maxTrain      = 64 << 10
	maxControl    = 256
)

// receiver reads trains: runs of equal packets from one sender that the kernel
// has kept together (UDP_GRO), and so handles once. quic-go sends such trains,
// but reads single packets only.
type receiver struct {
	conn    *ipv4.PacketConn
	buffers []ipv4.Message
	// waiting holds the trains that have been read and not yet begun.
	waiting []ipv4.Message

	// The rest of the current train.
	data, control []byte
	packetSize    int
	source        net.Addr
}

func (r *receiver) start(conn *net.UDPConn) {
	// On a kernel without it, each train has one packet.
	_ = pump.Control(conn, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1) })
	r.conn = ipv4.NewPacketConn(conn)
	for range trainsPerRead {
		r.buffers = append(r.buffers, ipv4.Message{Buffers: [][]byte{make([]byte, maxTrain)}, OOB: make([]byte, maxControl)})
	}
}

// ReadBatch is what quic-go reads with, from one goroutine, if a socket has it.
func (s *socket) ReadBatch(packets []ipv4.Message, flags int) (int, error) {
	r := &s.receiver
	if r.conn == nil {
		r.start(s.UDPConn)
	}
	filled := 0
	for filled < len(packets) {
		switch {
		case len(r.data) > 0:
			packet, size := &packets[filled], min(r.packetSize, len(r.data))
			packet.N, packet.NN, packet.Addr = copy(packet.Buffers[0], r.data[:size]), copy(packet.OOB, r.control), r.source
			r.data = r.data[size:]
			filled++
		case len(r.waiting) > 0:
			r.begin(&r.waiting[0], len(packets[0].OOB))
			r.waiting = r.waiting[1:]
		case filled > 0:
			return filled, nil
		default:
			n, err := r.conn.ReadBatch(r.buffers, flags)
			if err != nil {
				return 0, err
			}
			r.waiting = r.buffers[:n]
		}
	}
	return filled, nil
}

// begin makes train the current one. It keeps only whole control messages that
// fit in room, since one that is cut short would end quic-go's transport.
func (r *receiver) begin(train *ipv4.Message, room int) {
	r.data, r.packetSize, r.source, r.control = train.Buffers[0][:train.N], train.N, train.Addr, r.control[:0]
	for rest := train.OOB[:train.NN]; len(rest) >= unix.SizeofCmsghdr; {
		header, body, after, err := unix.ParseOneSocketControlMessage(rest)
		if err != nil {
			return
		}
		whole := rest[:len(rest)-len(after)]
		switch {
		case header.Level == unix.IPPROTO_UDP && header.Type == unix.UDP_GRO && len(body) >= 4:
			r.packetSize = max(int(binary.NativeEndian.Uint32(body)), 1)
		case len(r.control)+len(whole) <= room:
			r.control = append(r.control, whole...)
		}
		rest = after
	}
}

// asksToSegment reports whether a send's control messages make it a train, even of one packet.
func asksToSegment(control []byte) bool {
	messages, _ := unix.ParseSocketControlMessage(control) // quic-go made them.
	return slices.ContainsFunc(messages, func(m unix.SocketControlMessage) bool {
		return m.Header.Level == unix.IPPROTO_UDP && m.Header.Type == unix.UDP_SEGMENT
	})
}

// wantedBuffer is the size that quic-go asks the kernel for.
const wantedBuffer = 7 << 20

var warnedOfBuffers atomic.Bool

// warnOfSmallBuffers speaks once in a process. It must run after quic-go has tried to enlarge them.
func warnOfSmallBuffers(conn *net.UDPConn, log *slog.Logger) {
	var receive, send int // They stay 0 for a socket that is closed.
	_ = pump.Control(conn, func(fd int) {
		receive, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		send, _ = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF)
	})
	if min(receive, send) >= wantedBuffer || warnedOfBuffers.Swap(true) {
		return
	}
	log.Warn("the UDP buffers are small, which slows the tunnel under load", "receive", receive, "send", send, "wanted", wantedBuffer,
		"fix", "on the host (for a pod, its node): sysctl -w net.core.rmem_max=7500000 net.core.wmem_max=7500000")
}
