package resume

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"testing"
)

func status(received, limit uint64, flags byte) []byte {
	return append(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{frameStatus}, received), limit), flags)
}

func data(size int) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{frameData}, uint16(size)), make([]byte, size)...)
}

func drain(s *State) (out []byte) {
	for s.Pending() {
		out = append(out, s.Output(s.Epoch, make([]byte, 4096))...)
	}
	return out
}

// attached returns an end whose buffer runs from offset 100 to 110.
func attached() *State {
	s, _ := Restore(Snapshot{Progress: Progress{Acked: 100}, Unacked: []byte("0123456789")})
	s.Accept(1)
	drain(s)
	return s
}

var violations = map[string][]byte{
	"an offset before the buffer":   status(99, 200, 0),
	"an offset after the buffer":    status(111, 200, 0),
	"an offset that goes back":      slices.Concat(status(105, 200, 0), status(104, 200, 0)),
	"an offset that was never sent": slices.Concat(status(100, 100, 0), status(101, 200, 0)),
	"an end that was never sent":    status(110, 200, flagSawEnd),
	"a close that was never sent":   status(110, 200, flagSawClose),
	"data before a status":          data(1),
	"data past the limit":           slices.Concat(status(100, 200, 0), data(MinWindow), data(1)),
	"data after the end":            slices.Concat(status(100, 200, 0), []byte{frameEnd, byte(Clean)}, data(1)),
	"an end of an unknown kind":     slices.Concat(status(100, 200, 0), []byte{frameEnd, 3}),
	"a frame of an unknown kind":    {200},
}

func TestAViolationFailsBothEnds(t *testing.T) {
	for name, input := range violations {
		s, other := attached(), attached()
		s.Receive(1, input)
		other.Receive(1, drain(s))
		if !errors.Is(s.Failure(), ErrProtocol) || !s.Over() || !errors.Is(other.Failure(), ErrAborted) || other.Pending() {
			t.Errorf("%s: %v, and the other end has %v", name, s.Failure(), other.Failure())
		}
	}
}

func TestANewerStreamFencesOffTheOlder(t *testing.T) {
	s := attached()
	if !s.Accept(3) || s.Accept(2) || s.Accept(3) {
		t.Fatal("only the newest epoch may attach, and only once")
	}
	if s.Receive(1, []byte{frameAbort}); s.Failure() != nil || s.Output(1, make([]byte, 64)) != nil {
		t.Errorf("the old stream is still heard or served: %v", s.Failure())
	}
}

func TestALoweredWindowIsFreeOnceTheOtherEndAgrees(t *testing.T) {
	a, b := New(ID{}), New(ID{})
	a.Accept(1)
	b.Accept(1)
	a.SetWindow(1 << 20)
	b.Receive(1, drain(a))
	b.Write(make([]byte, 2*MinWindow))
	inFlight := drain(b)

	a.SetWindow(0)
	if b.Receive(1, drain(a)); a.Reserved() != 1<<20 || b.Wanted() != MinWindow {
		t.Fatalf("%d bytes are reserved, and the sender wants %d", a.Reserved(), b.Wanted())
	}
	a.Receive(1, append(inFlight, drain(b)...))
	if a.Consume(a.Unread()); a.Failure() != nil || a.Received != 2*MinWindow || a.Reserved() > MinWindow {
		t.Errorf("%v, with %d received and %d reserved", a.Failure(), a.Received, a.Reserved())
	}
}

func FuzzReceive(f *testing.F) {
	for _, input := range violations {
		f.Add(input[:min(len(input), 100)])
	}
	f.Add(slices.Concat(status(103, 105, flagLowered), data(5), []byte{frameEnd, byte(Reset)}, status(103, 0, flagReset)))
	f.Fuzz(func(t *testing.T, input []byte) {
		whole, bytewise := attached(), attached()
		whole.Receive(1, input)
		for i := range input {
			bytewise.Receive(1, input[i:i+1])
		}
		if !reflect.DeepEqual(whole.Snapshot(), bytewise.Snapshot()) || !bytes.Equal(drain(whole), drain(bytewise)) {
			t.Fatalf("at once: %+v; a byte at a time: %+v", whole.Progress, bytewise.Progress)
		}
		if whole.Unread() > MinWindow || whole.Written() != 110 || whole.Wanted() < MinWindow {
			t.Fatalf("%+v holds %d bytes, and wants %d", whole.Progress, whole.Unread(), whole.Wanted())
		}
		if request, err := ReadRequest(bytes.NewReader(input)); err == nil && !bytes.HasPrefix(input, request.Append(nil)) {
			t.Fatalf("%x was read as %+v", input, request)
		}
	})
}
