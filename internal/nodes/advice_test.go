package nodes

import (
	"strconv"
	"strings"
	"testing"
)

func TestFixesAreForRefusals(t *testing.T) {
	for reason, fix := range refusalFixes {
		if !reason.Refusal() || len(fix) > 400 || strings.ContainsFunc(fix, func(r rune) bool { return !strconv.IsPrint(r) }) || fix == "" {
			t.Errorf("%s: %q", reason, fix)
		}
	}
}
