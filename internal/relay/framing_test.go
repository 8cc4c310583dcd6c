package relay

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/meshgate/meshgate/internal/receptor"
)

// clientFrame is a frame as a peer sends it.
func clientFrame(op ws.OpCode, fin bool, payload string) []byte {
	return ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(op, fin, []byte(payload))))
}

// decodeAll feeds stream to f in pieces of one size.
func decodeAll(f framing, stream []byte, size int) (messages []message, err error) {
	for input := range slices.Chunk(bytes.Clone(stream), size) {
		for len(input) > 0 {
			var m message
			if m, input, err = f.decode(input); err != nil {
				return messages, err
			}
			if m.op != noOp {
				messages = append(messages, message{op: m.op, payload: bytes.Clone(m.payload)})
			}
		}
	}
	return messages, nil
}

func sameMessages(a, b []message) bool {
	return slices.EqualFunc(a, b, func(a, b message) bool { return a.op == b.op && bytes.Equal(a.payload, b.payload) })
}

// referenceDecode reads a stream frame by frame with the library. It reports
// whether it stopped at a close frame or at bad input, and not for lack of input.
func referenceDecode(stream []byte, side ws.State, limit int) (messages []message, stopped bool) {
	var open message
	for r := bytes.NewReader(stream); ; {
		before := r.Len()
		h, err := ws.ReadHeader(r)
		if err != nil {
			return messages, !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
		}
		state := side
		if open.op != noOp {
			state |= ws.StateFragmented
		}
		if ws.CheckHeader(h, state) != nil || ws.HeaderSize(h) != before-r.Len() ||
			(h.OpCode.IsData() && h.Length > int64(limit-len(open.payload))) {
			return messages, true
		}
		payload := make([]byte, h.Length)
		if _, err := io.ReadFull(r, payload); err != nil {
			return messages, false
		}
		for i := range payload {
			payload[i] ^= h.Mask[i%maskSize]
		}
		switch h.OpCode {
		case ws.OpClose:
			return messages, true
		case ws.OpPing:
			messages = append(messages, message{op: ws.OpPing, payload: payload})
		case ws.OpPong:
		default:
			open = message{op: max(open.op, h.OpCode), payload: append(open.payload, payload...)}
			if !h.Fin {
				continue
			}
			if len(open.payload) == 0 || (open.op == ws.OpText && !utf8.Valid(open.payload)) {
				return messages, true
			}
			messages, open = append(messages, open), message{}
		}
	}
}

func FuzzWebSocketFraming(f *testing.F) {
	f.Add(slices.Concat(clientFrame(ws.OpBinary, false, "ab"), clientFrame(ws.OpPing, true, "p"),
		clientFrame(ws.OpContinuation, true, ""), clientFrame(ws.OpText, true, "é"), clientFrame(ws.OpClose, true, "\x03\xe8")), uint8(0), true)
	f.Add(clientFrame(ws.OpBinary, true, string(make([]byte, 300))), uint8(6), true)
	f.Add([]byte("\x02\x01a\x89\x00\x80\x01b\x82\x7f\x00\x00\x00\x00\x00\x01\x00\x00"), uint8(2), false)
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8, server bool) {
		const limit = 400
		near, far := ws.StateClientSide, ws.StateServerSide
		if server {
			near, far = far, near
		}
		got, err := decodeAll(&webSocketFraming{state: near, limit: limit}, stream, int(piece)+1)
		want, stopped := referenceDecode(stream, near, limit)
		if !sameMessages(got, want) || (err != nil) != stopped {
			t.Fatalf("got %v, %v; want %v, stopped: %t", got, err, want, stopped)
		}
		var encoded []byte
		for _, m := range got {
			encoded = (&webSocketFraming{state: far}).encode(encoded, m)
		}
		if again, stopped := referenceDecode(encoded, near, limit); stopped || !sameMessages(again, got) {
			t.Fatalf("%v came back from encoding as %v", got, again)
		}
	})
}

func FuzzLengthFraming(f *testing.F) {
	f.Add([]byte("\x01\x00a\x03\x00abc\x00\x00"), uint8(0))
	f.Add([]byte("\x02\x00ab\x02\x00cd\x09\x00e"), uint8(4))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint8) {
		var want []message
		payload, rest, whole := receptor.CutFrame(stream)
		for ; whole && len(payload) > 0; payload, rest, whole = receptor.CutFrame(rest) {
			want = append(want, message{op: ws.OpBinary, payload: payload})
		}
		got, err := decodeAll(&lengthFraming{}, stream, int(piece)+1)
		if !sameMessages(got, want) || (err != nil) != whole {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestCloseTextIsCutBetweenCharacters(t *testing.T) {
	payload := closeStatus{ws.StatusPolicyViolation, string(bytes.Repeat([]byte("é"), 100))}.payload()
	if _, ok := errors.AsType[*closeReceived](closeFrameError(payload)); !ok || len(payload) != 124 {
		t.Errorf("a close frame of %d bytes reads as %v", len(payload), closeFrameError(payload))
	}
}
