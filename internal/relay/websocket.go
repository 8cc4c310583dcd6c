package relay

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"unicode/utf8"

	"github.com/gobwas/ws"
)

// The layout of a frame's header, from RFC 6455, section 5.2.
const (
	finBit, maskBit    = 0x80, 0x80
	opBits, lengthBits = 0x0f, 0x7f
	length16, length64 = 126, 127
	maskSize           = 4
)

// webSocketFraming decodes whatever pieces arrive and never waits for more,
// which the reader-based decoders of libraries cannot do. A message that comes
// whole is not copied.
type webSocketFraming struct {
	// state is the relay's side of the WebSocket, and never changes.
	state ws.State
	limit int
	// streams hands out a large binary frame in parts as they arrive. A hop's
	// messages need no checking, and so need never wait for memory: if they did,
	// a hop that is stuck in a write could not take the messages that hold it.
	streams bool

	head     [ws.MaxHeaderSize]byte
	headSeen int
	frame    ws.Header
	inFrame  bool
	seen     int // of the frame's payload

	op ws.OpCode // of the message under way, or noOp
	assembly
	control [ws.MaxControlFramePayloadSize]byte
}

func (f *webSocketFraming) decode(input []byte) (m message, rest []byte, err error) {
	f.release()
	for m.op == noOp && err == nil && len(input) > 0 {
		if !f.inFrame {
			if input, err = f.readHeader(input); err != nil || !f.inFrame {
				break
			}
		}
		n := min(int(f.frame.Length)-f.seen, len(input))
		m, err = f.readPayload(input[:n])
		input = input[n:]
	}
	return m, input, err
}

func (f *webSocketFraming) readHeader(input []byte) (rest []byte, err error) {
	n := copy(f.head[f.headSeen:], input)
	frame, size := parseHeader(&f.head)
	if size > f.headSeen+n {
		f.headSeen += n
		return nil, nil
	}
	rest, f.headSeen = input[size-f.headSeen:], 0
	if err := f.check(frame); err != nil {
		return nil, err
	}
	f.frame, f.inFrame, f.seen = frame, true, 0
	if frame.OpCode == ws.OpText || frame.OpCode == ws.OpBinary {
		f.op = frame.OpCode
	}
	return rest, nil
}

// parseHeader may be given only part of a header, which the size then exceeds. It
// returns a negative length for one that is encoded as the RFC forbids.
func parseHeader(p *[ws.MaxHeaderSize]byte) (h ws.Header, size int) {
	h = ws.Header{
		Fin: p[0]&finBit != 0, Rsv: p[0] &^ finBit >> 4, OpCode: ws.OpCode(p[0] & opBits),
		Masked: p[1]&maskBit != 0, Length: int64(p[1] & lengthBits),
	}
	size = ws.MinHeaderSize
	var least int64
	switch h.Length {
	case length16:
		h.Length, least = int64(binary.BigEndian.Uint16(p[size:])), length16
		size += 2
	case length64:
		h.Length, least = int64(binary.BigEndian.Uint64(p[size:])), math.MaxUint16+1
		size += 8
	}
	if h.Length < least {
		h.Length = -1
	}
	if h.Masked {
		h.Mask = [maskSize]byte(p[size:])
		size += maskSize
	}
	return h, size
}

func (f *webSocketFraming) check(frame ws.Header) error {
	state := f.state
	if f.op != noOp {
		state |= ws.StateFragmented
	}
	if err := ws.CheckHeader(frame, state); err != nil {
		return violates(ws.StatusProtocolError, "%v", err)
	}
	if frame.Length < 0 {
		return violates(ws.StatusProtocolError, "malformed frame length")
	}
	if frame.OpCode.IsData() && frame.Length > int64(f.limit-len(f.bytes)) {
		return violates(ws.StatusMessageTooBig, "message larger than %d bytes", f.limit)
	}
	return nil
}

func (f *webSocketFraming) readPayload(piece []byte) (message, error) {
	if f.frame.Masked {
		ws.Cipher(piece, f.frame.Mask, f.seen)
	}
	offset := f.seen
	f.seen += len(piece)
	f.inFrame = f.seen < int(f.frame.Length)
	if f.frame.OpCode.IsControl() {
		copy(f.control[offset:], piece)
		switch {
		case f.inFrame, f.frame.OpCode == ws.OpPong:
			return message{}, nil
		case f.frame.OpCode == ws.OpClose:
			return message{}, closeFrameError(f.control[:f.seen])
		}
		return message{op: ws.OpPing, payload: f.control[:f.seen]}, nil
	}
	if f.streams && f.frame.Fin && f.frame.OpCode == ws.OpBinary && f.frame.Length > batchSize && len(piece) > 0 {
		if !f.inFrame {
			f.op = noOp
		}
		return message{op: ws.OpBinary, payload: piece, before: offset, after: int(f.frame.Length) - f.seen}, nil
	}
	if f.inFrame || !f.frame.Fin {
		if len(piece) > 0 {
			f.add(piece)
		}
		return message{}, nil
	}
	m := message{op: f.op, payload: piece}
	f.op = noOp
	if f.bytes != nil {
		f.add(piece)
		m.payload, f.whole = f.bytes, true
	}
	switch {
	case len(m.payload) == 0:
		return message{}, errEmptyMessage
	case m.op == ws.OpText && !utf8.Valid(m.payload):
		return message{}, violates(ws.StatusInvalidFramePayloadData, "text message that is not UTF-8")
	}
	return m, nil
}

func closeFrameError(payload []byte) error {
	code, text := ws.ParseCloseFrameData(payload)
	switch {
	case len(payload) == 1:
		return violates(ws.StatusProtocolError, "close frame of one byte")
	case len(payload) > 0 && !validCloseCode(code):
		return violates(ws.StatusProtocolError, "invalid close code %d", code)
	case !utf8.ValidString(text):
		return violates(ws.StatusInvalidFramePayloadData, "close reason that is not UTF-8")
	}
	return &closeReceived{closeStatus{code, text}}
}

// validCloseCode also takes 1012 to 1014, which were registered after the RFC.
func validCloseCode(code ws.StatusCode) bool {
	return (1000 <= code && code <= 1003) || (1007 <= code && code <= 1014) || (3000 <= code && code <= 4999)
}

func (f *webSocketFraming) encode(dst []byte, m message) []byte {
	if !f.state.ClientSide() {
		return append(appendHeader(dst, m, 0), m.payload...)
	}
	if m.before == 0 && m.after == 0 {
		// The global generator is ChaCha8 with a secret seed: unpredictable, as the RFC asks.
		m.mask = rand.Uint32()
	}
	var mask [maskSize]byte
	binary.LittleEndian.PutUint32(mask[:], m.mask)
	dst = appendHeader(dst, m, maskBit)
	if m.before == 0 {
		dst = append(dst, mask[:]...)
	}
	start := len(dst)
	dst = append(dst, m.payload...)
	ws.Cipher(dst[start:], mask, m.before)
	return dst
}

// appendHeader appends what comes before the mask, if m begins a frame.
func appendHeader(dst []byte, m message, masked byte) []byte {
	if m.before > 0 {
		return dst
	}
	dst = append(dst, finBit|byte(m.op))
	switch n := len(m.payload) + m.after; {
	case n < length16:
		return append(dst, masked|byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, masked|length16), uint16(n))
	default:
		return binary.BigEndian.AppendUint64(append(dst, masked|length64), uint64(n))
	}
}
