package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

const (
	initContainer = "meshgate-init"
	runVolume     = "meshgate-run"
	configVolume  = "meshgate-config"
	// caSuffix ends the operator's names for the mesh CA's Secret and its volume.
	caSuffix = "-receptor-ca"
	// gatewayLabel is on all that the chart makes.
	gatewayLabel = "meshgate.io/gateway"
)

// deployment also reads a DaemonSet.
type deployment struct {
	header
	Spec struct {
		Template struct {
			header
			Spec podSpec `json:"spec"`
		} `json:"template"`
	} `json:"spec"`
}

func (d *deployment) pod() *podSpec { return &d.Spec.Template.Spec }

type podSpec struct {
	Containers     []podPart `json:"containers"`
	InitContainers []podPart `json:"initContainers"`
	Volumes        []podPart `json:"volumes"`
	PullSecrets    []podPart `json:"imagePullSecrets"`
}

// podPart is a container, a volume or the name of a Secret.
type podPart struct {
	Name      string                             `json:"name"`
	Image     string                             `json:"image"`
	Args      []string                           `json:"args"`
	Mounts    []struct{ Name, MountPath string } `json:"volumeMounts"`
	Env       json.RawMessage                    `json:"env"`
	Resources json.RawMessage                    `json:"resources"`
	Secret    struct {
		Name string `json:"secretName"`
	} `json:"secret"`
	whole json.RawMessage
}

func (p *podPart) UnmarshalJSON(data []byte) error {
	type fields podPart
	p.whole = slices.Clone(data)
	return json.Unmarshal(data, (*fields)(p))
}

func named(parts []podPart, name string) *podPart {
	if i := slices.IndexFunc(parts, func(p podPart) bool { return p.Name == name }); i >= 0 {
		return &parts[i]
	}
	return nil
}

func (p *podSpec) caVolume() string {
	for _, volume := range p.Volumes {
		if secret := volume.Secret.Name; strings.HasSuffix(secret, caSuffix) || secret != "" && strings.HasSuffix(volume.Name, caSuffix) {
			return volume.Name
		}
	}
	return ""
}

// mayPullAs spares the hop a new pod that could never start.
func (p *podSpec) mayPullAs(gateway *podSpec) error {
	shared := slices.ContainsFunc(gateway.PullSecrets, func(secret podPart) bool { return named(p.PullSecrets, secret.Name) != nil })
	if shared || len(gateway.PullSecrets) == 0 {
		return nil
	}
	return fmt.Errorf("the chart's image is pulled with the Secret %s: add it to spec.image_pull_secrets of the AWXMeshIngress, "+
		"or give an --image that the hop can pull", gateway.PullSecrets[0].Name)
}

// operation is one step of a JSON patch.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// patchingHop leaves the hop's pod with exactly these parts of the sidecar. It must be a JSON patch, which
// appends: a strategic one puts the sidecar first, and the operator then restarts the hop to reorder it.
func (s *Sidecar) patchingHop(want podSpec) change {
	have := s.hop.pod()
	body, _ := json.MarshalIndent(slices.Concat( // Each value came out of the decoder.
		listPatch("containers", have.Containers, want.Containers),
		listPatch("volumes", have.Volumes, want.Volumes),
		listPatch("initContainers", have.InitContainers, want.InitContainers),
	), "", "  ")
	return change{resource: deploymentResource, name: s.Name, patch: types.JSONPatchType, body: append(body, '\n')}
}

func listPatch(field string, have, want []podPart) (patch []operation) {
	path := "/spec/template/spec/" + field
	// Backwards, so that a removal moves no part that is still to come.
	for i, old := range slices.Backward(have) {
		if !slices.Contains([]string{component, initContainer, runVolume, configVolume}, old.Name) {
			continue
		}
		at := fmt.Sprint(path, "/", i)
		patch = append(patch, operation{"test", at + "/name", fmt.Appendf(nil, "%q", old.Name)})
		if part := named(want, old.Name); part != nil {
			patch = append(patch, operation{"replace", at, part.whole})
		} else {
			patch = append(patch, operation{"remove", at, nil})
		}
	}
	for i, part := range want {
		switch {
		case len(have) == 0 && i == 0:
			patch = append(patch, operation{"add", path, fmt.Appendf(nil, "[%s]", part.whole)})
		case named(have, part.Name) == nil:
			patch = append(patch, operation{"add", path + "/-", part.whole})
		}
	}
	return patch
}
