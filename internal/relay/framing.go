package relay

import (
	"sync"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
)

// maxMessage is far above the mesh's MTU, and leaves room for the route update
// of a node with tens of thousands of neighbours.
const maxMessage = 1 << 20

// framing marks where messages begin and end on one side's stream.
type framing interface {
	// decode consumes input up to the end of the next message or ping, and may
	// overwrite it. If the input runs out first, the message has no op. The
	// payload is valid until the next call.
	decode(input []byte) (m message, rest []byte, err error)
	// encode appends a message that is within the limit. It keeps no state.
	encode(dst []byte, m message) []byte
	// assembled returns the memory in which decode gathers a message.
	assembled() *assembly
}

// message is a whole one, or a part of one WebSocket frame.
type message struct {
	op      ws.OpCode
	payload []byte
	// before and after count the frame's payload around a part. All its parts have the one mask.
	before, after int
	mask          uint32
}

// noOp is free to mean "no message", since fragments never leave a decoder.
const noOp = ws.OpContinuation

// Receptor reads the first byte of a message without checking that there is one.
var errEmptyMessage = violates(ws.StatusProtocolError, "empty message")

// assembly gathers a message that arrives in pieces.
type assembly struct {
	buffer
	// large takes the place of the buffer's memory for a message above a batch's size.
	large *[maxMessage]byte
	whole bool
}

var largePool = sync.Pool{New: func() any { return new([maxMessage]byte) }}

func (a *assembly) assembled() *assembly { return a }

// held counts the bytes of a message that is still incomplete.
func (a *assembly) held() int {
	if a.whole {
		return 0
	}
	return len(a.bytes)
}

func (a *assembly) add(p []byte) {
	if a.large == nil {
		a.borrow()
	}
	a.bytes = append(a.bytes, p...)
}

// enlarge makes room for the largest message.
func (a *assembly) enlarge() {
	a.large = largePool.Get().(*[maxMessage]byte)
	moved := append(a.large[:0], a.bytes...)
	a.buffer.release()
	a.bytes = moved
}

// release keeps a message that is still incomplete.
func (a *assembly) release() {
	if a.whole {
		a.reset()
	}
}

func (a *assembly) reset() {
	a.buffer.release()
	if a.large != nil {
		largePool.Put(a.large)
	}
	*a = assembly{}
}

// lengthFraming is what Receptor's tcp-listener speaks, with or without TLS.
type lengthFraming struct{ assembly }

func (f *lengthFraming) decode(input []byte) (message, []byte, error) {
	f.release()
	if len(f.bytes) == 0 {
		if payload, rest, ok := receptor.CutFrame(input); ok {
			return framedMessage(payload, rest)
		}
	}
	for len(input) > 0 {
		size := receptor.FrameHeaderSize
		if len(f.bytes) >= size {
			size += receptor.FrameLength(f.bytes)
		}
		n := min(size-len(f.bytes), len(input))
		f.add(input[:n])
		input = input[n:]
		if payload, _, ok := receptor.CutFrame(f.bytes); ok {
			f.whole = true
			return framedMessage(payload, input)
		}
	}
	return message{}, nil, nil
}

func framedMessage(payload, rest []byte) (message, []byte, error) {
	if len(payload) == 0 {
		return message{}, nil, errEmptyMessage
	}
	return message{op: ws.OpBinary, payload: payload}, rest, nil
}

func (*lengthFraming) encode(dst []byte, m message) []byte {
	if m.op.IsControl() {
		return dst
	}
	dst, _ = receptor.AppendFrame(dst, m.payload) // The peer's decoder has applied the limit.
	return dst
}
