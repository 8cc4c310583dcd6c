package limit

import (
	"errors"

	"golang.org/x/sys/windows"
)

// Descriptors returns a working figure, as Windows has no such limit.
func Descriptors() int { return 1 << 17 }

// Exhausted reports whether err is this machine's lack of resources, which
// says nothing about the other end.
func Exhausted(err error) bool {
	return errors.Is(err, windows.WSAEMFILE) || errors.Is(err, windows.WSAENOBUFS)
}
