package kube

import (
	"slices"
	"testing"
)

func TestStaleFeedHoldsBackOnlyNewExposure(t *testing.T) {
	mesh := meshFor("a", "a.test")
	narrow := mesh.annotated(nginxAllow, "10.1.0.0/16")
	for name, c := range map[string]struct {
		before, after given
		want          want
		held          bool
	}{
		"a new host":        {given{mesh}, given{mesh, meshFor("b", "b.test")}, want{toA}, true},
		"another Service":   {given{mesh}, given{meshFor("b", "a.test")}, nil, true},
		"a lifted list":     {given{narrow}, given{mesh}, want{toA + " from [10.1.0.0/16]"}, true},
		"a different list":  {given{narrow}, given{mesh.annotated(nginxAllow, "10.2.0.0/16")}, nil, true},
		"a tighter list":    {given{mesh}, given{narrow}, want{toA + " from [10.1.0.0/16]"}, false},
		"a removal":         {given{mesh}, nil, nil, false},
		"another namespace": {nil, given{mesh.in("sure")}, want{"a.test []"}, false},
		"a new endpoint": {
			given{mesh}, given{mesh, sliceFor("a", "{addresses: [10.0.0.5]}")}, want{"a.test [10.0.0.1:7000 10.0.0.5:7000]"}, false,
		},
	} {
		served, _ := translate(snapshotOf(c.before...))
		next, _ := translate(snapshotOf(c.after...))
		held := holdBack(next, served, func(namespace string) bool { return namespace == "awx" })
		if got := describe(next.sorted("awx")); held != c.held || !slices.Equal(got, c.want) {
			t.Errorf("%s: routes %q and held %v, want %q and %v", name, got, held, c.want, c.held)
		}
	}
}
