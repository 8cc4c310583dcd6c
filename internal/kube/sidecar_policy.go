package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	sidecarPort    = 8443
	managedByLabel = "app.kubernetes.io/managed-by"
)

type networkPolicy struct {
	header
	Spec struct {
		Pods    metav1.LabelSelector `json:"podSelector"`
		Types   []string             `json:"policyTypes"`
		Ingress []struct {
			Ports []policyPort      `json:"ports"`
			From  []json.RawMessage `json:"from"`
		} `json:"ingress"`
	} `json:"spec"`
}

// managed reports whether the policy exists and was made by [Sidecar.Add].
func (p *networkPolicy) managed() bool {
	return p != nil && p.Labels[managedByLabel] == component
}

type policyPort struct {
	Protocol string `json:"protocol"`
	First    port   `json:"port"`
	Last     int    `json:"endPort"`
}

// coversHop takes no name for the hop's port, as the operator gives it none.
func (p policyPort) coversHop() bool {
	inRange := p.First.name == "" && p.First.number <= hopPort && hopPort <= max(p.First.number, p.Last)
	return p.Protocol == "TCP" && (p.First == port{} || inRange)
}

// admission is a rule of the sidecar's policy. Without From, it admits everyone.
type admission struct {
	Who   string
	Ports []int
	From  []json.RawMessage
}

// readPolicies returns the policy that has the sidecar's name, if any, and the others that guard the hop's pod.
func (s *Sidecar) readPolicies(ctx context.Context) (own *networkPolicy, others []*networkPolicy, err error) {
	var policies struct{ Items []*networkPolicy }
	err = s.get(ctx, policyResource, "", &policies)
	for _, policy := range policies.Items {
		selector, _ := metav1.LabelSelectorAsSelector(&policy.Spec.Pods) // The API server has checked it.
		selectsHop := selector != nil && selector.Matches(labels.Set(s.hop.Spec.Template.Labels))
		if policy.Name == s.ownName() {
			own = policy
		} else if selectsHop && slices.Contains(policy.Spec.Types, "Ingress") {
			others = append(others, policy)
		}
	}
	return own, others, err
}

// policyChanges admits to the sidecar those whom the hop's policies admit to the hop. Where
// there is no policy it adds none, as a pod that any policy selects refuses all other callers.
func (s *Sidecar) policyChanges(ctx context.Context, v *sidecarValues) ([]change, error) {
	own, others, err := s.readPolicies(ctx)
	switch {
	case err != nil || own == nil && len(others) == 0:
		return nil, err
	case own != nil && !own.managed():
		note("The NetworkPolicy %s was written by hand, and stays as it is. It must admit peers to port %d.", s.ownName(), sidecarPort)
		return nil, nil
	case len(others) == 0:
		return []change{{resource: policyResource, name: s.ownName()}}, nil
	}
	for _, policy := range others {
		for _, rule := range policy.Spec.Ingress {
			if len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, policyPort.coversHop) {
				// The hop's port is repeated, so that this policy shuts no one out if the others are deleted.
				v.Admissions = append(v.Admissions, admission{"As in " + policy.Name, []int{sidecarPort, hopPort}, rule.From})
			}
		}
	}
	if v.ServiceType != clusterIP {
		peers := admission{Who: "Peers", Ports: []int{sidecarPort}}
		for _, network := range v.Allow {
			peers.From = append(peers.From, fmt.Appendf(nil, `{"ipBlock": {"cidr": %q}}`, network))
		}
		v.Admissions = append(v.Admissions, peers)
	}
	note("A NetworkPolicy guards the hop, so only those whom it admits reach the sidecar from inside the cluster. " +
		"The chart's hopNetworkPolicy admits its pods.")
	return []change{applying(policyResource, s.ownName(), v.render("policy"))}, nil
}
