package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// statusChange is the addresses that an Ingress should show and does not.
type statusChange struct {
	ingress   reference
	addresses []address
}

// publisher keeps our address in the status of the Ingresses that we serve. It
// holds each set of addresses that has been ours lately.
type publisher [][]address

func (p *publisher) wasOurs(addresses []address) bool {
	return slices.ContainsFunc(*p, func(ours []address) bool { return slices.Equal(ours, addresses) })
}

// changes leaves alone what another controller wrote on an Ingress of its own
// class: taking turns with it would make DNS records flap.
func (p *publisher) changes(addresses []address, objects []*object, routes table) (changes []job) {
	const remembered = 8
	if len(addresses) > 0 && !p.wasOurs(addresses) {
		*p = append((*p)[max(0, len(*p)-remembered):], addresses)
	}
	served := map[*object]bool{}
	for _, r := range routes {
		for _, source := range r.sources {
			served[source] = true
		}
	}
	for _, o := range objects {
		switch {
		case o.class == "" || len(addresses) == 0:
		case !served[o]:
			if o.class == ownClass && p.wasOurs(o.addresses) {
				changes = append(changes, &statusChange{o.reference, nil})
			}
		case slices.Equal(o.addresses, addresses):
		case o.class == ownClass || len(o.addresses) == 0 || p.wasOurs(o.addresses):
			changes = append(changes, &statusChange{o.reference, addresses})
		}
	}
	return changes
}

func (change *statusChange) namespace() string { return change.ingress.Namespace }

func (change *statusChange) send(ctx context.Context, c *client) error {
	addresses, _ := json.Marshal(change.addresses) // They are only text.
	body := fmt.Appendf(nil, `{"status": {"loadBalancer": {"ingress": %s}}}`, addresses)
	ingresses := c.Resource(ingressResource).Namespace(change.ingress.Namespace)
	_, err := ingresses.Patch(ctx, change.ingress.Name, types.MergePatchType, body, metav1.PatchOptions{}, "status")
	return unlessNotFound(err)
}
