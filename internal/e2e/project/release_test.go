package project

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

func TestWorkflowsBuildWithTheLatestPatchOfOurGo(t *testing.T) {
	ours := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindSubmatch(must.Get(fs.ReadFile(tree, "go.mod")))[1]
	setups := 0
	for _, name := range must.Get(fs.Glob(tree, ".github/workflows/*.yml")) {
		var workflow struct {
			Jobs map[string]struct {
				Steps []struct {
					Uses string
					With map[string]string
				}
			}
		}
		must.Succeed(t, yaml.Unmarshal(must.Get(fs.ReadFile(tree, name)), &workflow))
		for _, job := range workflow.Jobs {
			for _, step := range job.Steps {
				if !strings.HasPrefix(step.Uses, "actions/setup-go@") {
					continue
				}
				setups++
				if step.With["go-version"] != string(ours)+".x" || step.With["check-latest"] != "true" {
					t.Errorf("%s sets Go up with %v", name, step.With)
				}
			}
		}
	}
	if setups == 0 {
		t.Error("no workflow sets Go up")
	}
}

// Galaxy's importer refuses a collection in which a role has no README, and lists each role by its description.
func TestEveryRoleHasWhatGalaxyNeeds(t *testing.T) {
	for _, role := range must.Get(fs.ReadDir(tree, "deploy/ansible/roles")) {
		folder := path.Join("deploy/ansible/roles", role.Name())
		if readme, err := fs.ReadFile(tree, folder+"/README.md"); len(readme) == 0 {
			t.Errorf("%s has no README (%v)", folder, err)
		}
		var meta struct {
			Info struct{ Description string } `yaml:"galaxy_info"`
		}
		text, _ := fs.ReadFile(tree, folder+"/meta/main.yml")
		if err := yaml.Unmarshal(text, &meta); meta.Info.Description == "" {
			t.Errorf("%s has no description (%v)", folder, err)
		}
	}
}
