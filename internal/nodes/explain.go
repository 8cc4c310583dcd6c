package nodes

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/meshgate/meshgate/proxy"
)

// explain says what the columns of a row cannot, and what to do about trouble.
func (n *Node) explain(now time.Time) (note, fix string) {
	var notes []string
	add := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	if n.Claims != "" {
		add("claims to be %.80s", n.Claims)
	}
	if n.Failures > 1 && n.State == Failing {
		add("%d failed dials in a row", n.Failures)
	}
	if n.Draining {
		add("its link is draining in the process that an upgrade replaced, and it will redial")
	}
	if n.Flapping {
		add("lost %d links in %.0f min", n.RecentDrops, flapWindow.Minutes())
	}
	switch {
	case n.lacksLinks():
		add("only %d of the %d nodes at this address are here, and passthrough cannot tell which", n.Links, n.NodesAtAddress)
	case n.ByAddress && n.Links > 1:
		add("%d links share this address, and passthrough cannot tell their nodes apart", n.Links)
	case n.Links > 0 && n.State == Failing:
		add("a link works, while another node at this address fails")
	case n.State == Absent && n.LastClosed.IsZero() && !n.Joined:
		add("not seen yet")
	}
	if n.ExpiresSoon(now) {
		add("its certificate expires on %s", n.CertificateExpires.UTC().Format(time.DateOnly))
	}
	if n.State != Connected && n.LastDetail != "" {
		add("%s", n.LastDetail)
	}
	awxNotes, awxFix := n.explainAWX(now)
	notes = append(notes, awxNotes...)

	switch {
	case !n.Trouble:
	case awxFix != "":
		fix = awxFix
	case n.lacksLinks() && n.Failures == 0:
		fix = fixSharedAddress
	case n.State == Failing:
		fix = cmp.Or(fixForCause(n.LastCause), FixForRefusal(proxy.Reason(n.LastCause)), FixForRefusal(proxy.Reason(n.LastReason)))
	case n.Flapping:
		fix = fixFlapping
	case n.State == Absent:
		fix = cmp.Or(fixForCause(n.LastCause), fixAbsent)
	default:
		fix = fixExpiring
	}
	return strings.Join(notes, "; "), fix
}
