package carrier

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"testing"
)

func FuzzSegments(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x01\x00\x00" + "\x02\x00\x00\x00\x01\x00\x03abc" + "\x03\x00\x00\x00\x01\x00\x00"))
	f.Add([]byte("\x02\x00\x00\x00\x00\x00\x01x" + "\x04\x00\x00\x00\x02\x00\x04full"))
	f.Add([]byte("\x02\x00\x00\x00\x09\xff\xff"))
	f.Fuzz(func(t *testing.T, input []byte) {
		socket, other := net.Pipe()
		defer other.Close()
		c := newSegments(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(input), io.Discard}, &wire{Conn: wrap(socket)}, nil, true)
		c.start()
		var readers sync.WaitGroup
		read := func(s io.Reader) {
			if got, _ := io.ReadAll(s); len(got) > len(input) {
				t.Errorf("a stream got %d bytes out of %d", len(got), len(input))
			}
		}
		readers.Go(func() { read(c.control) })
		for s, err := c.accept(); err == nil; s, err = c.accept() {
			readers.Go(func() { read(s) })
		}
		readers.Wait()
		if c.running.Wait(); context.Cause(c.ctx) == context.Canceled { //nolint:errorlint // The bare value means that no cause was given.
			t.Error("the connection ended without a cause")
		}
	})
}
