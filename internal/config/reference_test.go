package config

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// paths gives each block's place, as the reference and the chart write it.
var paths = map[*schema]string{
	topSchema:      "",
	listenerSchema: "listeners[]",
	routeSchema:    "routes[]",
	relaySchema:    "routes[].relay",
	tunnelSchema:   "tunnel",
	timeoutsSchema: "timeouts",
	limitsSchema:   "limits",
	nodeSchema:     "nodes[]",
	awxSchema:      "awx",
}

func docsPage(name string) string {
	return strings.ReplaceAll(string(must.Get(os.ReadFile(filepath.Join("..", "..", "docs", name)))), "\r", "")
}

// referenceTable returns the first two columns of the first table under a heading.
func referenceTable(t *testing.T, heading string) (names, values []string) {
	t.Helper()
	_, section, found := strings.Cut(docsPage("configuration.md"), "# "+heading+"\n")
	if !found {
		t.Fatalf("the reference has no heading %s", heading)
	}
	_, rows, _ := strings.Cut(section, "---|\n")
	rows, _, _ = strings.Cut(rows, "\n\n")
	for row := range strings.Lines(rows) {
		cells := strings.Split(row, "|")
		names, values = append(names, strings.Trim(cells[1], " `")), append(values, strings.TrimSpace(cells[2]))
	}
	return names, values
}

func TestReferenceHasEveryFlagWithItsDefault(t *testing.T) {
	want, got := map[string]string{}, map[string]string{}
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	BindFlags(set)
	set.VisitAll(func(flag *pflag.Flag) { want["--"+flag.Name] = flag.DefValue })
	names, defaults := referenceTable(t, "Flags")
	for i, name := range names {
		got[name] = strings.Trim(defaults[i], "`")
	}
	equal(t, got, want)
}

// A key set to its documented default changes nothing, and a file without a
// key that is documented as required is refused.
func TestReferenceHasEveryKeyWithItsDefault(t *testing.T) {
	const files = "cert: relay.crt, key: relay.key, client_ca: ca.crt, "
	samples := map[*schema]struct{ around, keys string }{
		listenerSchema: {"listeners: [{%s}]", "address: 443, "},
		routeSchema:    {"routes: [{%s}]", "host: a, backends: b, "},
		relaySchema:    {"routes: [{host: a, backends: b, relay: {%s}}]", files},
		tunnelSchema:   {"tunnel: {%s}", files},
		timeoutsSchema: {"timeouts: {%s}", ""},
		limitsSchema:   {"limits: {%s}", ""},
		nodeSchema:     {"nodes: [{%s}]", "name: a, "},
		awxSchema:      {"awx: {%s}", "url: a, token_file: relay.key, "},
	}
	path := configPath(t)
	for _, s := range schemas[1:] {
		keys, defaults := referenceTable(t, "`"+paths[s]+"`")
		equal(t, keys, s.keys)
		sample := samples[s]
		plain := mustParse(t, path, fmt.Sprintf(sample.around, sample.keys))
		for i, key := range keys {
			if value, literal := strings.CutPrefix(defaults[i], "`"); literal {
				spelt := fmt.Sprintf("%s%s: %q", sample.keys, key, strings.TrimSuffix(value, "`"))
				equal(t, mustParse(t, path, fmt.Sprintf(sample.around, spelt)), plain)
			}
			without := regexp.MustCompile(`\b`+key+`: \S+ `).ReplaceAllString(sample.keys, "")
			if _, err := parseFile(path, "", fmt.Appendf(nil, sample.around, without)); (err != nil) != (defaults[i] == "required") {
				t.Errorf("%s.%s is documented as %q, but leaving it out gives: %v", paths[s], key, defaults[i], err)
			}
		}
	}
	for _, key := range topSchema.keys {
		if !slices.ContainsFunc(schemas, func(s *schema) bool { return strings.TrimSuffix(paths[s], "[]") == key }) {
			t.Errorf("the top-level key %s has no table", key)
		}
	}
}

func TestReferenceStatesTheLimits(t *testing.T) {
	_, figures := referenceTable(t, "Size limits")
	var got []int
	for _, figure := range figures {
		got = append(got, must.Get(parseCount(figure)))
	}
	equal(t, got, []int{
		maxFileSize >> 20, maxFileItems, maxValues, maxAliasDepth, maxNesting, maxValueSize,
		maxRoutes, maxListeners, maxBackends, maxListSize, int(maxDuration / day), maxCount,
	})
	mentions(t, strings.ReplaceAll(docsPage("configuration.md"), ",", ""),
		fmt.Sprintf("each %d bytes...%d errors and %d warnings", bytesPerValue, maxErrors, maxWarnings))
}

func TestExamplesLoadWithoutWarnings(t *testing.T) {
	examples := []string{string(must.Get(os.ReadFile("../../deploy/systemd/meshgate.yaml")))}
	for _, page := range []string{"configuration.md", "edge.md"} {
		blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(docsPage(page), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no example", page)
		}
		for _, block := range blocks {
			examples = append(examples, block[1])
		}
	}
	for _, example := range examples {
		equal(t, mustParse(t, configPath(t), example).WithClusterRoutes(nil).Warnings, nil)
	}
}
