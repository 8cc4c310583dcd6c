package proxy

import "context"

// Handler takes over the connections of a route, in place of passthrough.
type Handler interface {
	// ServeConn serves one connection and returns when it has ended; the
	// server then closes its sockets. A [*CloseError] gives the reason to log.
	//
	// When the server ends the connection it cancels ctx with a *CloseError as
	// the cause. The handler then has a second to close both sides in good order.
	//
	// A panic in this call resets both sides and is logged as
	// [ReasonInternalError]. Other connections go on.
	ServeConn(ctx context.Context, conn *Conn) error
}
