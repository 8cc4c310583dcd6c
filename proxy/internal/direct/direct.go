// Package direct reads and writes the sockets of handled connections at the
// lowest cost that the system allows.
package direct

import (
	"errors"
	"io"
)

// Socket is the data path of a connection. Deadlines and Close stay with the
// connection, and apply here too.
type Socket interface {
	io.ReadWriter
	// WaitRead blocks until a Read is unlikely to, so that the caller needs no
	// buffer meanwhile. It returns [errors.ErrUnsupported] if it cannot tell.
	WaitRead() error
	// Undelivered counts the bytes written that the other end has yet to
	// acknowledge. It is 0 if it cannot tell.
	Undelivered() int
}

// plain is the Socket of a connection that has no faster way.
type plain struct{ io.ReadWriter }

func (plain) WaitRead() error { return errors.ErrUnsupported }

func (plain) Undelivered() int { return 0 }
