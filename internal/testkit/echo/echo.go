// Package echo sends checked bytes through a gateway to a backend that returns them.
package echo

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Host is the name that [Streams] asks for.
const Host = "mesh.example.com"

// Hello returns the ClientHello that crypto/tls sends for a name.
func Hello(name string) []byte {
	return clienthello.For(&tls.Config{ServerName: name})
}

// Serve starts a backend that returns every byte, the hello included.
func Serve(t *testing.T, address string) string {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	must.Succeed(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				boundBuffers(conn.(*net.TCPConn))
				// The wrappers keep io.Copy from spending descriptors on pipes.
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			}()
		}
	}()
	return listener.Addr().String()
}

// boundBuffers keeps the kernel from growing them to megabytes, which a
// test would have to fill.
func boundBuffers(conn *net.TCPConn) {
	_ = conn.SetReadBuffer(200 << 10)
	_ = conn.SetWriteBuffer(200 << 10)
}

// Dial opens a connection that closes with the test.
func Dial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, testkit.Patience)
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

// Trade sends some bytes and expects others.
func Trade(conn net.Conn, send, want []byte) error {
	_ = conn.SetDeadline(time.Now().Add(testkit.Patience))
	defer conn.SetDeadline(time.Time{}) //nolint:errcheck // The next use of a closed socket fails too.
	if _, err := conn.Write(send); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		return errors.Join(fmt.Errorf("got %.40q, want %.40q", got[:n], want), err)
	}
	return nil
}

// Open opens a connection through the gateway to an echoing backend.
func Open(t *testing.T, address, name string) *net.TCPConn {
	t.Helper()
	conn, hello := Dial(t, address), Hello(name)
	must.Succeed(t, Trade(conn, hello, hello))
	return conn
}

// Ping checks that a connection still echoes.
func Ping(t *testing.T, conn net.Conn) {
	t.Helper()
	must.Succeed(t, Trade(conn, []byte("ping"), []byte("ping")))
}

// stream sends random bytes to an echoing backend as fast as they are
// taken, and checks each one that returns. It reads slowly, so every buffer
// and pipe on the way stays full.
type stream struct {
	conn           *net.TCPConn
	sent, received int64
	ending         atomic.Bool
	running        sync.WaitGroup
	sendErr, err   error
}

// Streams returns once n streams are full. finish ends and checks them.
func Streams(t *testing.T, address string, n int) (finish func()) {
	t.Helper()
	var streams []*stream
	var filling sync.WaitGroup
	for i := range n {
		s, seed := &stream{conn: Open(t, address, Host)}, [32]byte{byte(i)}
		streams = append(streams, s)
		boundBuffers(s.conn)
		full := make(chan struct{})
		s.running.Go(func() { s.sendErr = s.send(rand.NewChaCha8(seed), sync.OnceFunc(func() { close(full) })) })
		s.running.Go(func() { <-full; s.err = s.receive(rand.NewChaCha8(seed)) })
		filling.Go(func() { <-full })
	}
	filling.Wait()
	return func() {
		t.Helper()
		for i, s := range streams {
			s.ending.Store(true)
			s.running.Wait()
			s.conn.Close()
			if err := errors.Join(s.sendErr, s.err); err != nil || s.sent != s.received {
				t.Errorf("stream %d sent %d bytes and got %d back: %v", i, s.sent, s.received, err)
			}
		}
	}
}

func (s *stream) send(source io.Reader, stalled func()) error {
	defer stalled()
	chunk := make([]byte, 256<<10)
	var rest []byte
	for !s.ending.Load() {
		if len(rest) == 0 {
			rest = chunk
			_, _ = source.Read(rest)
		}
		_ = s.conn.SetWriteDeadline(time.Now().Add(200 * time.Millisecond))
		n, err := s.conn.Write(rest)
		rest, s.sent = rest[n:], s.sent+int64(n)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			stalled()
		} else if err != nil {
			return err
		}
	}
	return s.conn.CloseWrite()
}

func (s *stream) receive(source io.Reader) error {
	got, want := make([]byte, 64<<10), make([]byte, 64<<10)
	for {
		_ = s.conn.SetReadDeadline(time.Now().Add(testkit.Patience))
		n, err := s.conn.Read(got)
		_, _ = source.Read(want[:n])
		if !bytes.Equal(got[:n], want[:n]) {
			return fmt.Errorf("wrong bytes after offset %d", s.received)
		}
		s.received += int64(n)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if !s.ending.Load() {
			time.Sleep(10 * time.Millisecond)
		}
	}
}
