package report

import (
	"strings"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	for _, test := range [][2]string{
		{Bytes(1023), "1023 B"}, {Bytes(1<<20 - 1), "1.0 MiB"}, {Bytes(1<<64 - 1), "16.0 EiB"},
		{Age(-time.Second), "0s"}, {Age(61 * time.Second), "1m01s"},
		{Printable("a\x1b\n\xff\u202eé"), `a\x1b\n\xff\u202eé`},
		{Printable(strings.Repeat("x", 60000)), strings.Repeat("x", maxCellBytes) + "..."},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}
