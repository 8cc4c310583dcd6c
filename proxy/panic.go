package proxy

import (
	"fmt"
	"log/slog"
	"runtime/debug"
)

// Contain must be deferred. It turns a panic into a line in the log and a call of
// end, so that a fault in serving one connection costs only that one.
// The cause is a [*CloseError].
func Contain(log *slog.Logger, end func(cause error)) {
	if value := recover(); value != nil {
		log.Error("panic while serving a connection", "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
		end(because(ReasonInternalError, "a fault in meshgate: %v", value))
	}
}
