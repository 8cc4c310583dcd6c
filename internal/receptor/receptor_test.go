package receptor

import (
	"bytes"
	"encoding/json"
	"math"
	"reflect"
	"testing"
)

func TestRouteUpdateRoundTrip(t *testing.T) {
	want := RouteUpdate{
		NodeID: "far", UpdateID: "abcdefgh", UpdateEpoch: math.MaxUint64 - 1, UpdateSequence: 7,
		Connections: map[string]float64{"hop": 1.5}, ForwardingNode: "exec-1",
	}
	body, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := ParseRouteUpdate(append([]byte{byte(TypeRouteUpdate)}, body...)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestParseRouteUpdateReadsAsANodeDoes(t *testing.T) {
	for body, want := range map[string]string{
		`{"NodeID":"a","ForwardingNode":"b"}`:              "b",
		`{"forwardingnode":"b"}`:                           "b",
		`{"ForwardingNode":"a","ForwardingNode":"b"}`:      "b",
		`{"ForwardingNode":"a","FORWARDINGNODE":"b"}`:      "b",
		`{"ForwardingNode":"a","Forw\u0061rdingNode":"b"}`: "b",
		`{"ForwardingNode":"a","ForwardingNode":null}`:     "a",
		`{"ForwardingNode":"a","Later":[1]}`:               "a",
		`null`:                                             "",
	} {
		if got, err := ParseRouteUpdate([]byte("\x01" + body)); err != nil || got.ForwardingNode != want {
			t.Errorf("%s: got %q, %v; want %q", body, got.ForwardingNode, err, want)
		}
	}
	for _, message := range []string{
		"", "\x01", "\x00{}", string([]byte{byte(TypeReject), '[', ']'}),
		"\x01" + `{"ForwardingNode":"a"} x`,
		"\x01" + `{"ForwardingNode":"a","UpdateEpoch":-1}`,
		"\x01" + `{"ForwardingNode":"a","Connections":{"hop":"1"}}`,
		"\x01" + `{"ForwardingNode":"a","ſuſpectedDuplicate":"x"}`,
	} {
		if got, err := ParseRouteUpdate([]byte(message)); err == nil || got.ForwardingNode != "" {
			t.Errorf("%q: got %+v, %v; want an error alone", message, got, err)
		}
	}
}

func TestAppendFrame(t *testing.T) {
	framed, err := AppendFrame(nil, make([]byte, 0x0102))
	if err != nil || !bytes.HasPrefix(framed, []byte{2, 1}) {
		t.Fatalf("got %.2x, %v", framed, err)
	}
	if _, err := AppendFrame(nil, make([]byte, MaxFramedMessage+1)); err == nil {
		t.Fatal("framed a message whose length does not fit")
	}
}

func FuzzCutFrame(f *testing.F) {
	f.Add([]byte("\x03\x00abc\x05"))
	f.Add([]byte("\xff\xffa"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var rebuilt []byte
		message, rest, ok := CutFrame(stream)
		if ok {
			rebuilt, _ = AppendFrame(nil, message)
		}
		if !bytes.Equal(append(rebuilt, rest...), stream) {
			t.Fatalf("cut %q into %q and %q", stream, message, rest)
		}
	})
}
