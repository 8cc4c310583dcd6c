package carrier

import (
	"net"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/udppath"
)

func TestTrainsAreSplitIntoTheirPackets(t *testing.T) {
	s, sender := &socket{UDPConn: udppath.Listen(t, "127.0.0.1:0")}, udppath.Listen(t, "127.0.0.1:0")
	defer s.Close()
	defer sender.Close()
	s.receiver.start(s.UDPConn)
	raw, err := sender.SyscallConn()
	must.Succeed(t, err)
	must.Succeed(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, 4) }))
	if err != nil {
		t.Skipf("skipped: the kernel cannot send trains: %v", err)
	}
	for _, train := range []string{"aaaabbbbccccdd", "", "e"} {
		_, err := sender.WriteTo([]byte(train), s.LocalAddr())
		must.Succeed(t, err)
	}

	must.Succeed(t, s.SetDeadline(time.Now().Add(testkit.Patience)))
	packets := []ipv4.Message{{Buffers: [][]byte{make([]byte, 100)}}, {Buffers: [][]byte{make([]byte, 100)}}, {Buffers: [][]byte{make([]byte, 100)}}}
	got := ""
	for want := "aaaa bbbb cccc dd e "; got != want; {
		n, err := s.ReadBatch(packets, 0)
		must.Succeed(t, err)
		for _, packet := range packets[:n] {
			got += string(packet.Buffers[0][:packet.N]) + " "
			if len(got) > len(want) || packet.Addr.(*net.UDPAddr).String() != sender.LocalAddr().String() {
				t.Fatalf("got %q from %v", got, packet.Addr)
			}
		}
	}
}
