package must

import (
	"io"
	"testing"
)

// Write fails the test at once unless it can write all of data.
func Write[T string | []byte](t testing.TB, w io.Writer, data T) {
	t.Helper()
	_, err := w.Write([]byte(data))
	Succeed(t, err)
}

// Read fails the test at once unless the next bytes are those of want.
func Read[T string | []byte](t testing.TB, r io.Reader, want T) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != string(want) {
		t.Fatalf("read %d bytes %.80q (%v), want %d bytes %.80q", n, got[:n], err, len(want), want)
	}
}
