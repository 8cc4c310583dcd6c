package pump

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestBatchedStreamsDeliverWhatFallsShortOfTheMark(t *testing.T) {
	listener, engine := must.Get(ListenTCP("127.0.0.1:0")), NewPortable(resource.NewBudget(0))
	defer listener.Close()
	var senders [2]net.Conn
	var streams [2]*tcpConn
	for side := range sides {
		senders[side] = must.Get(net.Dial("tcp", listener.Addr().String()))
		streams[side] = engine.Wrap(must.Get(listener.Accept())).(*tcpConn)
		defer senders[side].Close()
		defer streams[side].Close()
		_ = streams[side].SetDeadline(time.Now().Add(patience))
	}
	Batch(streams[Peer], streams[Backend])
	markOf := func(side Side) (mark int) {
		streams[side].control(func(fd uintptr) { mark = option(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT) })
		return mark
	}
	stream := func() {
		must.Succeed(t, waitFor("both marks to rise", func() bool {
			for range 4 * streamReads {
				streams[Peer].batch.Load().observe(streams[Peer], 8<<10)
			}
			streams[Peer].batch.Load().observe(streams[Backend], 8<<10)
			return markOf(Peer) > 1 && markOf(Backend) > 1
		}))
	}

	for side := range sides {
		stream()
		go func() { _, _ = senders[side].Write(noise[:100]) }() // The read checks it.
		got := make([]byte, 100)
		must.Succeed(t, streams[side].WaitRead())
		if must.Get(io.ReadFull(streams[side], got)); !bytes.Equal(got, noise[:100]) {
			t.Errorf("side %d got other bytes", side)
		}
	}
	stream()
	must.Succeed(t, waitFor("a quiet pair's marks to fall", func() bool { return markOf(Peer) == 1 && markOf(Backend) == 1 }))

	must.Get(senders[Peer].Write(noise[:4*oneRecord]))
	stream()
	must.Succeed(t, waitFor("the timer to leave a stalled reader alone", func() bool {
		b := streams[Peer].batch.Load()
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.due == 0
	}))
}
