package config

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// The Helm chart refuses a key that it does not know, so it must know them all.
func TestChartKnowsEveryKey(t *testing.T) {
	const file = "deploy/helm/meshgate/files/config-keys.yaml"
	var chart struct {
		Blocks map[string]map[string]string
		Kinds  map[string]struct{ Pattern string }
	}
	must.Succeed(t, yaml.Unmarshal(must.Get(os.ReadFile("../../"+file)), &chart))
	for _, s := range schemas {
		if got, want := slices.Sorted(maps.Keys(chart.Blocks[paths[s]])), slices.Sorted(slices.Values(s.keys)); !slices.Equal(got, want) {
			t.Errorf("the block %q of %s has the keys %v, want %v", paths[s], file, got, want)
		}
		for key, traits := range chart.Blocks[paths[s]] {
			if kind, _, _ := strings.Cut(traits, " "); kind != "block" && kind != "blocks" && chart.Kinds[kind].Pattern == "" {
				t.Errorf("the key %s in %s has the unknown kind %q", key, file, kind)
			}
		}
	}
}
