package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// statusChange is the addresses that an Ingress should show and does not.
type statusChange struct {
	ingress   reference
	addresses []address
}

// statusWriter keeps our address in the status of the Ingresses that we serve.
type statusWriter struct {
	*writer[statusChange]
	client *client
	// published has each set of addresses that has been ours lately. It
	// belongs to the caller of set.
	published [][]address
}

func newStatusWriter(c *client, logger *slog.Logger) *statusWriter {
	return &statusWriter{writer: newWriter[statusChange](logger, "cannot write the status of Ingresses; retrying"), client: c}
}

func (w *statusWriter) set(addresses []address, objects []*object, routes table) {
	const remembered = 8
	if len(addresses) > 0 && !w.wasOurs(addresses) {
		w.published = append(w.published[max(0, len(w.published)-remembered):], addresses)
	}
	w.replace(w.changes(addresses, objects, routes))
}

func (w *statusWriter) wasOurs(addresses []address) bool {
	return slices.ContainsFunc(w.published, func(ours []address) bool { return slices.Equal(ours, addresses) })
}

// changes leaves alone what another controller wrote on an Ingress of its own
// class: taking turns with it would make DNS records flap.
func (w *statusWriter) changes(addresses []address, objects []*object, routes table) []statusChange {
	served := map[*object]bool{}
	for _, r := range routes {
		for _, source := range r.sources {
			served[source] = true
		}
	}
	var changes []statusChange
	for _, o := range objects {
		switch {
		case o.class == "" || len(addresses) == 0:
		case !served[o]:
			if o.class == ownClass && w.wasOurs(o.addresses) {
				changes = append(changes, statusChange{o.reference, nil})
			}
		case slices.Equal(o.addresses, addresses):
		case o.class == ownClass || len(o.addresses) == 0 || w.wasOurs(o.addresses):
			changes = append(changes, statusChange{o.reference, addresses})
		}
	}
	return changes
}

func (w *statusWriter) pass(ctx context.Context, changes []statusChange) (failure error) {
	refused := map[string]bool{}
	for _, change := range changes {
		if refused[change.ingress.Namespace] {
			continue
		}
		err := w.write(ctx, func(ctx context.Context) error { return w.patch(ctx, change) })
		if err != nil && !apierrors.IsNotFound(err) {
			refused[change.ingress.Namespace] = !apierrors.IsInvalid(err)
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}

func (w *statusWriter) patch(ctx context.Context, change statusChange) error {
	var patch struct {
		Status loadBalancerStatus `json:"status"`
	}
	patch.Status.LoadBalancer.Ingress = change.addresses
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	ingresses := w.client.Resource(ingressResource).Namespace(change.ingress.Namespace)
	_, err = ingresses.Patch(ctx, change.ingress.Name, types.MergePatchType, body, metav1.PatchOptions{}, "status")
	return err
}
