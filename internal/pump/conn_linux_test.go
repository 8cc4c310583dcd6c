package pump

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

func connected(t *testing.T) (near, far *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr)); err == nil {
		far, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestCarriesMoreThanTheSocketHolds(t *testing.T) {
	near, far := connected(t)
	sent := make([]byte, 16<<20)
	rand.Read(sent)
	written := make(chan error)
	go func() {
		_, err := NewPortable(resource.NewBudget(0)).Wrap(near).Write(sent)
		written <- errors.Join(err, near.Close())
	}()
	receiver := NewPortable(resource.NewBudget(0)).Wrap(far)
	waitErr := receiver.WaitRead()
	got, readErr := io.ReadAll(receiver)
	if err := errors.Join(waitErr, readErr, <-written); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("got %d of %d bytes: %v", len(got), len(sent), err)
	}
}

func TestReportsDeadlinesAndResets(t *testing.T) {
	near, far := connected(t)
	socket := NewPortable(resource.NewBudget(0)).Wrap(near)
	_ = near.SetReadDeadline(time.Now().Add(time.Millisecond))
	if err := socket.WaitRead(); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %v, want a timeout", err)
	}
	_ = errors.Join(near.SetReadDeadline(time.Time{}), far.SetLinger(0), far.Close())
	err := socket.WaitRead()
	if err == nil {
		_, err = socket.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}

// slowReturn holds a read back once it has taken its bytes.
type slowReturn struct {
	Conn
	taken, resume chan struct{}
}

func (c slowReturn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	close(c.taken)
	<-c.resume
	return n, err
}

func TestACutCountsTheBytesOfAReadThatHasYetToReturn(t *testing.T) {
	engine := NewPortable(resource.NewBudget(0))
	defer engine.Close()
	peer, near, err := LoopbackPair(t.Context())
	must.Succeed(t, err)
	defer peer.Close()
	hop, far, err := LoopbackPair(t.Context())
	must.Succeed(t, err)
	defer hop.Close()
	slow := slowReturn{engine.Wrap(near), make(chan struct{}), make(chan struct{})}
	defer close(slow.resume)

	ctx, cut := context.WithCancel(t.Context())
	go func() {
		<-slow.taken
		cut()
	}()
	must.Get(peer.Write([]byte("hello")))
	if outcome := engine.Join(ctx, slow, far, nil, func() {}); outcome.Dropped != 5 {
		t.Errorf("%d bytes count as dropped, want 5", outcome.Dropped)
	}
}
