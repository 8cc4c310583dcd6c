package handover

import (
	"errors"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// connect returns a peer, and the only descriptor of its other end.
func connect(t *testing.T) (peer net.Conn, fd int) {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	peer = must.Get(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { peer.Close() })
	_ = peer.SetDeadline(time.Now().Add(time.Minute))
	accepted := must.Get(listener.Accept()).(*net.TCPConn)
	defer accepted.Close()
	must.Succeed(t, must.Get(accepted.SyscallConn()).Control(func(own uintptr) { fd = must.Get(unix.Dup(int(own))) }))
	return peer, fd
}

// pack leaves the returned descriptor as the only holder of the spool.
func pack(t *testing.T, s *spool) (packed int) {
	must.Succeed(t, s.Pack(func(fd int) (err error) {
		packed, err = unix.Dup(fd)
		return err
	}))
	s.Close()
	return packed
}

func spoolOne(t *testing.T) (peer net.Conn, packed int) {
	peer, fd := connect(t)
	defer unix.Close(fd)
	s := must.Get(newSpool())
	must.Succeed(t, s.WriteSockets([]byte("link"), []int{fd}))
	return peer, pack(t, s)
}

func wantEnd(t *testing.T, peer net.Conn, want error) {
	t.Helper()
	if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, want) {
		t.Errorf("the peer got %v, want %v", err, want)
	}
}

func TestASpoolReturnsEachDescriptorWithItsBytes(t *testing.T) {
	peer, fd := connect(t)
	s := must.Get(newSpool())
	// Small batches fill a queue as soon as large ones do.
	var counts []int
	for i := 0; len(s.queues) < 2; i++ {
		counts = append(counts, min(i%3, 1))
		must.Get(s.Write([]byte("plain")))
		must.Succeed(t, s.WriteSockets([]byte{byte(i)}, slices.Repeat([]int{fd}, counts[i])))
		if i == 1 { // The default buffer differs between machines.
			must.Succeed(t, unix.SetsockoptInt(s.sender, unix.SOL_SOCKET, unix.SO_SNDBUF, 16<<10))
		}
	}
	counts = append(counts, maxSockets)
	must.Get(s.Write([]byte("plain")))
	must.Succeed(t, s.WriteSockets([]byte{byte(len(counts) - 1)}, slices.Repeat([]int{fd}, maxSockets)))
	unix.Close(fd)

	s = must.Get(unpackSpool(pack(t, s)))
	for i, want := range counts {
		data := make([]byte, len("plain")+1)
		must.Get(io.ReadFull(s, data[:5]))
		sockets := must.Get(s.ReadSockets(data[5:]))
		if len(sockets) != want || string(data) != "plain"+string([]byte{byte(i)}) {
			t.Fatalf("write %d came back as %q with %d descriptors, want %d", i, data, len(sockets), want)
		}
		closeAll(sockets...)
	}
	if _, err := s.ReadSockets(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("past the end: %v", err)
	}
	s.Keep()
	s.Close()
	wantEnd(t, peer, io.EOF)
}

func TestAConnectionThatIsNotKeptIsReset(t *testing.T) {
	for name, drop := range map[string]func(packed int){
		"never unpacked": func(packed int) { unix.Close(packed) },
		"never read":     func(packed int) { must.Get(unpackSpool(packed)).Close() },
		"read, and then given up": func(packed int) {
			s := must.Get(unpackSpool(packed))
			closeAll(must.Get(s.ReadSockets(make([]byte, 4)))...)
			s.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			peer, packed := spoolOne(t)
			drop(packed)
			wantEnd(t, peer, syscall.ECONNRESET)
		})
	}
}

func TestASpoolIsUnpackedOnce(t *testing.T) {
	peer, packed := spoolOne(t)
	must.Get(unpackSpool(must.Get(unix.Dup(packed)))).Close()
	wantEnd(t, peer, syscall.ECONNRESET) // The other copy holds nothing open.
	if _, err := unpackSpool(packed); !errors.Is(err, errEmpty) {
		t.Errorf("got %v", err)
	}
}

func TestTheWriterKeepsWhatNobodyStored(t *testing.T) {
	peer, fd := connect(t)
	s := must.Get(newSpool())
	must.Succeed(t, s.WriteSockets([]byte("link"), []int{fd}))
	if err := s.Pack(func(int) error { return nil }); !errors.Is(err, errDropped) {
		t.Errorf("got %v", err)
	}
	s.Keep()
	s.Close()
	unix.Close(fd)
	wantEnd(t, peer, io.EOF)
}

func TestDescriptorsThatWereSkippedAreAnError(t *testing.T) {
	_, packed := spoolOne(t)
	s := must.Get(unpackSpool(packed))
	defer s.Close()
	must.Get(s.Read(make([]byte, 1)))
	if sockets, err := s.ReadSockets(make([]byte, 1)); err == nil {
		t.Errorf("got %v", sockets)
	}
}
