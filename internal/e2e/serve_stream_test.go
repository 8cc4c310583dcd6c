package e2e

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/clienthello"
	"github.com/meshgate/meshgate/internal/testkit/must"
)

const serveHost = "mesh.example.com"

// serveExpect checks a command's exit code, and that it printed each text.
func serveExpect(t *testing.T, result testkit.Result, code int, texts ...string) {
	t.Helper()
	if result.Code != code {
		t.Fatalf("want exit code %d: %s", code, result)
	}
	for _, text := range texts {
		if !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Fatalf("want %q in the output: %s", text, result)
		}
	}
}

// serveHello returns the ClientHello that crypto/tls sends for a name.
func serveHello(name string) []byte {
	return clienthello.For(&tls.Config{ServerName: name})
}

// serveEcho starts a backend that returns every byte, the hello included.
func serveEcho(t *testing.T, address string) string {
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
				serveBoundBuffers(conn.(*net.TCPConn))
				// The wrappers keep io.Copy from spending descriptors on pipes.
				_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
			}()
		}
	}()
	return listener.Addr().String()
}

// serveBoundBuffers keeps the kernel from growing them to megabytes, which a
// test would have to fill.
func serveBoundBuffers(conn *net.TCPConn) {
	_ = conn.SetReadBuffer(200 << 10)
	_ = conn.SetWriteBuffer(200 << 10)
}

func serveDial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, testkit.Patience)
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn.(*net.TCPConn)
}

// serveTrade sends some bytes and expects others.
func serveTrade(conn net.Conn, send, want []byte) error {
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

// serveOpen opens a connection through the gateway to an echoing backend.
func serveOpen(t *testing.T, address, name string) *net.TCPConn {
	t.Helper()
	conn, hello := serveDial(t, address), serveHello(name)
	must.Succeed(t, serveTrade(conn, hello, hello))
	return conn
}

func servePing(t *testing.T, conn net.Conn) {
	t.Helper()
	must.Succeed(t, serveTrade(conn, []byte("ping"), []byte("ping")))
}

// serveRest returns all that arrives until the gateway closes conn.
func serveRest(t *testing.T, conn net.Conn) []byte {
	t.Helper()
	_ = conn.SetReadDeadline(time.Now().Add(testkit.Patience))
	rest, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection stayed open")
	}
	return rest
}

// serveStream sends random bytes to an echoing backend as fast as they are
// taken, and checks each one that returns. It reads slowly, so every buffer
// and pipe on the way stays full.
type serveStream struct {
	conn           *net.TCPConn
	sent, received int64
	ending         atomic.Bool
	running        sync.WaitGroup
	sendErr, err   error
}

// serveStreams returns once n streams are full. finish ends and checks them.
func serveStreams(t *testing.T, address string, n int) (finish func()) {
	t.Helper()
	var streams []*serveStream
	var filling sync.WaitGroup
	for i := range n {
		s, seed := &serveStream{conn: serveOpen(t, address, serveHost)}, [32]byte{byte(i)}
		streams = append(streams, s)
		serveBoundBuffers(s.conn)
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

func (s *serveStream) send(source io.Reader, stalled func()) error {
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

func (s *serveStream) receive(source io.Reader) error {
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
