//go:build linux

package compat

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

const collection = "deploy/ansible"

// yamlFacts leaves out the descriptions, which may be reworded.
func yamlFacts(t *testing.T, text string) facts {
	var document any
	must.Succeed(t, yaml.Unmarshal([]byte(text), &document))
	found := facts{}
	walkJSON(t, "", must.Get(json.Marshal(document)), func(path, value string) {
		if strings.Contains(path, "description") {
			found.addf("there is %s", strings.TrimSuffix(path, "[]"))
		} else {
			found.addf("%s is %s", path, value)
		}
	})
	return found
}

func TestStoredRoleVariablesKeepTheirTypesAndDefaults(t *testing.T) {
	for suffix, file := range map[string]string{"-options.yml": "meta/argument_specs.yml", "-defaults.yml": "defaults/main.yml"} {
		for _, sample := range samples(t, "ansible*/*"+suffix) {
			role := strings.TrimSuffix(filepath.Base(sample), suffix)
			wantKept(t, yamlFacts(t, read(sample)), yamlFacts(t, read(filepath.Join(testkit.Root(t), collection, "roles", role, file))))
		}
	}
}

// renderPlaybook reaches no host. The package e2e/systemd runs the roles whole.
const renderPlaybook = `
- hosts: meshgate_gateways
  gather_facts: false
  connection: local
  vars_files: ["{{ role }}/vars/main.yml"]
  tasks:
    - ansible.builtin.template: {src: "{{ role }}/templates/meshgate.yaml.j2", dest: "{{ playbook_dir }}/meshgate.yaml", mode: "0600"}
`

// configFor returns the config file that a tree's gateway role makes of an inventory.
func configFor(t *testing.T, tree, inventory string) string {
	dir := t.TempDir()
	succeed(t, testkit.RunCommand(t, process.Command([]string{
		testkit.Program(t, "ansible-playbook"), "--inventory", inventory, testkit.WriteFile(t, dir, "render.yml", renderPlaybook),
		"--extra-vars", "role=" + filepath.Join(tree, collection, "roles/gateway"),
	}, []string{"HOME=" + dir, "ANSIBLE_REMOTE_TMP=" + dir, "LC_ALL=C.UTF-8"})))
	return read(filepath.Join(dir, "meshgate.yaml"))
}

func TestAStoredInventoryMakesTheSameGateway(t *testing.T) {
	t.Parallel()
	for _, sample := range samples(t, "ansible*/inventory.yml") {
		wantKept(t, storedFacts(sample), settingsOf(t, testkit.Binary(t), configFor(t, testkit.Root(t), sample)))
	}
}
