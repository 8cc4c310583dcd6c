package admin

import (
	"strings"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	for _, test := range [][2]string{
		{formatBytes(1023), "1023 B"}, {formatBytes(1<<20 - 1), "1.0 MiB"}, {formatBytes(1<<64 - 1), "16.0 EiB"},
		{formatAge(-time.Second), "0s"}, {formatAge(61 * time.Second), "1m01s"},
		{cell("a\x1b\n\xff\u202eé"), `a\x1b\n\xff\u202eé`},
		{cell(`C:\n "a" \\` + "\n"), `C:\n "a" \\\n`},
		{cell(strings.Repeat("x", 60000)), strings.Repeat("x", maxCellLength) + "..."},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}
