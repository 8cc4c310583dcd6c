// Package fdstream carries bytes and descriptors to another process: over a
// Unix socket to one that is running, or through a [Spool] to one that has yet
// to start. Whatever writes or reads a [Stream] need not know which.
package fdstream

import "io"

// MaxSockets is the most descriptors that one write may carry. The kernel allows 253.
const MaxSockets = 250

// Stream is a byte stream that can carry descriptors. What WriteSockets wrote
// must be read by one ReadSockets of the same length.
type Stream interface {
	io.ReadWriter
	// WriteSockets writes data, which is not empty, with the descriptors attached. They stay open here.
	WriteSockets(data []byte, sockets []int) error
	// ReadSockets fills data, and returns the descriptors attached to it even if it fails.
	ReadSockets(data []byte) ([]int, error)
	// CloseSocket closes a descriptor that ReadSockets returned.
	CloseSocket(int)
}
