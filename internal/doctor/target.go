package doctor

import (
	"cmp"
	"fmt"

	"github.com/meshgate/meshgate/internal/receptor"
)

// Target is a mesh ingress, and the node that dials it.
type Target struct {
	receptor.Peer
	// Address, if set, is dialled in place of the URL's host and port.
	Address string
}

func (t Target) String() string {
	if t.Address != "" {
		return t.URL.String() + " at " + t.Address
	}
	return t.URL.String()
}

func (t Target) dialAddress() string { return cmp.Or(t.Address, t.HostPort()) }

func (t Target) httpScheme() string {
	if t.UsesTLS() {
		return "https"
	}
	return "http"
}

// WithFix adds the fix to an error that says that a file is not for this user to read.
func WithFix(err error) error {
	if fix := receptor.FixFile(err, ""); fix != "" {
		return fmt.Errorf("%w. %s", err, fix)
	}
	return err
}
