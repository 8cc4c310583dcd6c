package compare

import (
	"errors"
	"strings"
	"testing"
)

func TestAMisspeltWorkloadIsNamedBesideAValidOne(t *testing.T) {
	offering := func(name string) suite {
		return suite{run: func(l *lab) (table, error) { return l.tabulate("T", nil, experiment{name: name}) }}
	}
	chosen := []suite{offering("bulk"), offering("idle")}
	check := func(only ...string) error { return lab{options: options{only: only}}.checkOnly(chosen) }

	if err := check("bulk", "idle"); err != nil {
		t.Error(err)
	}
	if err := check("bulk", "idel"); !errors.Is(err, errNoSuchWorkload) || !strings.Contains(err.Error(), `"idel"`) {
		t.Errorf("got %v", err)
	}
}
