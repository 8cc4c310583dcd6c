package handoff

import (
	"bytes"
	"encoding/hex"
	"testing"
	"time"
)

func TestProgressOnTheWire(t *testing.T) {
	const wire = "00000001" + "0000000000000007" + "0000000000000131" + "0000000000000004" + "000000003b9aca00" + "00000200" + "02"
	want := Progress{ID: 7, Bytes: [2]uint64{305, 4}, Silence: time.Second, UpdateRate: 512, Activity: "job"}
	sent, got := NewProgressList(0), NewProgressList(2)
	var link bytes.Buffer
	sent.Add(want)
	if err := sent.Send(&link); err != nil || hex.EncodeToString(link.Bytes()) != wire {
		t.Fatalf("it wrote %x (%v)", link.Bytes(), err)
	}
	if err := NewProgressList(0).Receive(bytes.NewReader(link.Bytes())); err == nil {
		t.Error("it took more than was pre-copied")
	}
	if err := got.Receive(&link); err != nil || got.Len() != 1 || got.At(0) != want {
		t.Errorf("it read %+v (%v)", got, err)
	}
}

func FuzzProgress(f *testing.F) {
	f.Add(append([]byte{0, 0, 0, 1}, bytes.Repeat([]byte{0xff}, progressSize)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		got, again := NewProgressList(3), NewProgressList(3)
		if got.Receive(bytes.NewReader(data)) != nil {
			return
		}
		for i := range got.Len() {
			if again.Add(got.At(i)); again.At(i) != got.At(i) || got.At(i).Silence < 0 {
				t.Errorf("%+v became %+v", got.At(i), again.At(i))
			}
		}
	})
}
