package nodes

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/activity"
)

func TestFixesAreForRefusals(t *testing.T) {
	for reason, fix := range refusalFixes {
		if !reason.Refusal() || len(fix) > 400 || strings.ContainsFunc(fix, func(r rune) bool { return !strconv.IsPrint(r) }) || fix == "" {
			t.Errorf("%s: %q", reason, fix)
		}
	}
}

func TestActivitiesSortFromIdleToBusy(t *testing.T) {
	if !slices.IsSorted([]string{activity.Idle, activity.Job, activity.Transfer}) {
		t.Error("a node's activity is the greatest name among its links")
	}
}
