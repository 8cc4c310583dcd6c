package kube

import (
	"context"
	"fmt"
	"os"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// change is one write to the cluster. Without a body, it deletes the object.
type change struct {
	resource schema.GroupVersionResource
	name     string
	patch    types.PatchType
	body     []byte
	// force has a manifest take over the fields that others have set.
	force bool
}

func applying(resource schema.GroupVersionResource, name string, manifest []byte) change {
	return change{resource: resource, name: name, patch: types.ApplyYAMLPatchType, body: manifest, force: true}
}

// verbs has what kubectl would be told for each type of change, less the file with the body.
var verbs = map[types.PatchType]string{
	"": "delete", types.ApplyYAMLPatchType: "apply", types.JSONPatchType: "patch --type=json", types.MergePatchType: "patch --type=merge",
}

func (c change) action() string { return verbs[c.patch] + " " + c.resource.Resource + "/" + c.name }

// carryOut has the API server try every change before it makes the first.
func (s *Sidecar) carryOut(ctx context.Context, changes []change) error {
	restarts := false
	for _, c := range changes {
		generation, err := s.send(ctx, c, metav1.DryRunAll)
		if s.DryRun && apierrors.IsForbidden(err) { // Under GitOps, people often may only read.
			note("The cluster did not try to %s: %v", c.action(), err)
		} else if err != nil {
			return fmt.Errorf("nothing was changed, as the cluster would refuse to %s: %w", c.action(), err)
		}
		if c.resource == deploymentResource {
			restarts = generation != s.hop.Generation
		}
	}
	if restarts {
		note("This restarts the hop %s: its nodes redial, and a job that is uploading through it fails.", s.Name)
	} else {
		note("The hop %s needs no change, and does not restart.", s.Name)
	}
	for _, c := range changes {
		if s.DryRun {
			fmt.Fprintf(os.Stdout, "---\n# %s\n%s", c.action(), c.body)
			continue
		}
		if _, err := s.send(ctx, c); err != nil {
			return fmt.Errorf("%s: %w; run the command again to finish", c.action(), err)
		}
		fmt.Fprintln(os.Stdout, "done:", c.action())
	}
	if restarts && !s.DryRun {
		note("To wait for its new pod: kubectl -n %s rollout status deployment/%s", s.Namespace, s.Name)
	}
	return nil
}

// send returns the generation of the object, which counts the changes to its spec.
func (s *Sidecar) send(ctx context.Context, c change, dryRun ...string) (generation int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	api := s.source.client.Resource(c.resource).Namespace(s.Namespace)
	if c.body == nil {
		return 0, api.Delete(ctx, c.name, metav1.DeleteOptions{DryRun: dryRun})
	}
	options := metav1.PatchOptions{DryRun: dryRun, FieldManager: component}
	if c.force {
		options.Force = &c.force
	}
	changed, err := api.Patch(ctx, c.name, c.patch, c.body, options)
	if err != nil {
		return 0, err
	}
	return changed.GetGeneration(), nil
}

// get decodes an object of the hop's namespace or, without a name, the list of them all.
func (s *Sidecar) get(ctx context.Context, resource schema.GroupVersionResource, name string, into any) error {
	return s.source.client.get(ctx, into, groupPath(resource), "namespaces", s.Namespace, resource.Resource, name)
}

// note tells the operator what is not a change, so that a dry run's output can be applied as it is.
func note(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}
