package tunnel

import (
	"fmt"
	"syscall"
)

// Signal wakes the goroutine that waits on a channel of capacity one.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// The errors of a tunnelled connection, which the pump takes for those of TCP.
var (
	ErrReset  = fmt.Errorf("reset through the tunnel: %w", syscall.ECONNRESET)
	ErrClosed = fmt.Errorf("closed through the tunnel: %w", syscall.EPIPE)
)
