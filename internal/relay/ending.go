package relay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/proxy"
)

// closeStatus is the content of a close frame. A zero code stands for none.
type closeStatus struct {
	code ws.StatusCode
	text string
}

func (c closeStatus) payload() []byte {
	if c.code == 0 {
		return nil
	}
	const room = ws.MaxControlFramePayloadSize - 2
	text := strings.ToValidUTF8(c.text[:min(len(c.text), room)], "")
	return append(binary.BigEndian.AppendUint16(nil, uint16(c.code)), text...)
}

// closeReceived is the error that ends a stream with a valid close frame.
type closeReceived struct{ closeStatus }

func (c *closeReceived) Error() string {
	switch {
	case c.code == 0:
		return "close frame with no code"
	case c.text == "":
		return fmt.Sprintf("close code %d", c.code)
	default:
		return fmt.Sprintf("close code %d: %s", c.code, c.text)
	}
}

// violation is the error that ends a stream with bad input.
type violation struct{ closeStatus }

func (v *violation) Error() string { return v.text }

func violates(code ws.StatusCode, format string, args ...any) error {
	return &violation{closeStatus{code, fmt.Sprintf(format, args...)}}
}

// ending says why a session ends, and what each side is told.
type ending struct {
	proxy.CloseError
	toPeer, toHop closeStatus
	manner        manner
	// refused is true if a side is at fault, and must be told so even if its stream is cut.
	refused bool
}

// manner says what becomes of the bytes under way when a session ends.
type manner uint8

const (
	// abrupt is for a drain's end or a revocation. Readers get only what they take at once.
	abrupt manner = iota
	// failed is for a reset or bad input. Nothing more is forwarded, but slow readers get what was.
	failed
	// orderly is for a close. The other direction runs on until it ends too.
	orderly
)

// endingFor tells both sides the reason alone: the detail may name a backend.
func endingFor(cause *proxy.CloseError) *ending {
	status := closeStatus{ws.StatusGoingAway, string(cause.Reason)}
	return &ending{CloseError: *cause, toPeer: status, toHop: status}
}

func goingAway(reason proxy.Reason, detail string) *ending {
	return endingFor(&proxy.CloseError{Reason: reason, Detail: detail})
}

// refusal tells the peer in full what it did wrong, so that its own log says it.
func refusal(reason proxy.Reason, code ws.StatusCode, format string, args ...any) *ending {
	e := goingAway(reason, fmt.Sprintf(format, args...))
	e.toPeer, e.refused = closeStatus{code, e.Error()}, true
	return e
}

// serverCause returns the reason for which the server cancelled ctx.
func serverCause(ctx context.Context) *proxy.CloseError {
	if cause, ok := errors.AsType[*proxy.CloseError](context.Cause(ctx)); ok {
		return cause
	}
	return &proxy.CloseError{Reason: proxy.ReasonShutdown}
}

// endingOf interprets the error that ended the stream from one side.
func endingOf(from *side, err error) *ending {
	if e, ok := errors.AsType[*ending](err); ok {
		return e
	}
	if bad, ok := errors.AsType[*violation](err); ok {
		e := refusal(proxy.ReasonProtocolError, bad.code, "%s", bad.text)
		e.manner = failed
		if from.role == hopRole {
			e.Detail = "from the backend: " + bad.text
			e.toPeer, e.toHop = closeStatus{ws.StatusInternalServerError, e.Error()}, bad.closeStatus
		}
		return e
	}
	if closed, ok := errors.AsType[*closeReceived](err); ok {
		e := goingAway(from.role.closed, closed.Error())
		e.toPeer, e.toHop, e.manner = closed.closeStatus, closed.closeStatus, orderly
		return e
	}
	if isEOF(err) && !errors.Is(err, errCloseNotify) && from.wasReset() {
		err = from.failed()
	}
	e := endingFor(from.role.lost(err))
	e.manner = failed
	if e.Reason == from.role.closed {
		e.manner = orderly
	}
	return e
}
