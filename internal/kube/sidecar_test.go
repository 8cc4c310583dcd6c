package kube

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

var update = flag.Bool("update", false, "rewrite the files in deploy/sidecar")

func TestSidecarFilesDoNotDrift(t *testing.T) {
	values := sidecarValues{
		Name: "mesh", Image: "registry.example.com/meshgate:0.1.0", ServiceType: "LoadBalancer",
		Hosts: []string{"mesh.example.com"}, CAVolume: "mesh-receptor-ca",
		Admissions: []admission{
			{"Peers", []int{sidecarPort}, nil},
			{"Control nodes, which this policy would otherwise shut out", []int{hopPort}, []json.RawMessage{[]byte(`{"podSelector": {}}`)}},
			{"Metrics", []int{9090}, []json.RawMessage{[]byte(`{"namespaceSelector": {}}`)}},
		},
	}
	files := map[string][]byte{"service.yaml": values.render("service"), "networkpolicy.yaml": values.render("policy")}
	var bare Sidecar
	*bare.hop.pod() = podSpec{Containers: []podPart{{Name: "mesh-mesh-ingress"}}, Volumes: []podPart{{Name: values.CAVolume}}}
	for name, resumable := range map[string]bool{"patch.json": false, "resumable.json": true} {
		values.Resumable = resumable
		files[name] = bare.patchingHop(values.pod()).body
	}
	for name, want := range files {
		path := "../../deploy/sidecar/" + name
		if *update {
			must.Succeed(t, os.WriteFile(path, want, 0o644))
		}
		if strings.ReplaceAll(string(must.Get(os.ReadFile(path))), "\r\n", "\n") != strings.ReplaceAll(string(want), "\r\n", "\n") {
			t.Errorf("deploy/sidecar/%s is out of date; run: go test ./internal/kube -run Drift -update", name)
		}
	}
}
