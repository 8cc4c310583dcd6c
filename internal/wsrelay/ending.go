package wsrelay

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
	// orderly lets the other direction run on until it ends too.
	orderly bool
}

// goingAway tells both sides the reason alone: the detail may name a backend.
func goingAway(reason proxy.Reason, detail string) *ending {
	status := closeStatus{ws.StatusGoingAway, string(reason)}
	return &ending{CloseError: proxy.CloseError{Reason: reason, Detail: detail}, toPeer: status, toHop: status}
}

// refusal tells the peer in full what it did wrong, so that its own log says it.
func refusal(reason proxy.Reason, code ws.StatusCode, format string, args ...any) *ending {
	e := goingAway(reason, fmt.Sprintf(format, args...))
	e.toPeer = closeStatus{code, e.Error()}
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
		if from.role == peerRole {
			return refusal(proxy.ReasonProtocolError, bad.code, "%s", bad.text)
		}
		e := goingAway(proxy.ReasonProtocolError, "from the backend: "+bad.text)
		e.toPeer, e.toHop = closeStatus{ws.StatusInternalServerError, e.Error()}, bad.closeStatus
		return e
	}
	if closed, ok := errors.AsType[*closeReceived](err); ok {
		e := goingAway(from.role.closed, closed.Error())
		e.toPeer, e.toHop, e.orderly = closed.closeStatus, closed.closeStatus, true
		return e
	}
	lost := from.role.lost(err)
	e := goingAway(lost.Reason, lost.Detail)
	e.orderly = lost.Reason == from.role.closed
	return e
}
