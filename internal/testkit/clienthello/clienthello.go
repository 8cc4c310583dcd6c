// Package clienthello makes real ClientHellos, for clients that go on with
// opaque bytes in place of the rest of a handshake.
package clienthello

import (
	"crypto/tls"
	"io"
	"net"
)

// For returns the records with which crypto/tls opens a handshake.
func For(config *tls.Config) []byte {
	var capture writeCapture
	_ = tls.Client(&capture, config).Handshake() // It fails for want of an answer.
	return capture.written
}

type writeCapture struct {
	net.Conn
	written []byte
}

func (*writeCapture) Read([]byte) (int, error) { return 0, io.EOF }

func (c *writeCapture) Write(data []byte) (int, error) {
	c.written = append(c.written, data...)
	return len(data), nil
}
