package kube

import "k8s.io/apimachinery/pkg/runtime/schema"

// kind is a resource that we watch.
type kind struct {
	resource schema.GroupVersionResource
	decode   func(json []byte) item
	// restricts is true for the kinds that can hold a restriction.
	restricts bool
}

var (
	serviceKind            = kind{resource: resourceOf("", "v1", "services"), decode: decodeService}
	ingressResource        = resourceOf("networking.k8s.io", "v1", "ingresses")
	meshResource           = resourceOf("awx.ansible.com", "v1alpha1", "awxmeshingresses")
	controllerMeshResource = resourceOf("automationcontroller.ansible.com", "v1alpha1", "automationcontrollermeshingresses")
	deploymentResource     = resourceOf("apps", "v1", "deployments")
	daemonSetResource      = resourceOf("apps", "v1", "daemonsets")
	policyResource         = resourceOf("networking.k8s.io", "v1", "networkpolicies")
)

func watchedKinds(ingressClasses []string) []kind {
	return []kind{
		serviceKind,
		{resourceOf("discovery.k8s.io", "v1", "endpointslices"), decodeEndpointSlice, false},
		{meshResource, decodeMeshIngress, true},
		{controllerMeshResource, decodeMeshIngress, true},
		{ingressResource, func(json []byte) item { return decodeIngress(json, ingressClasses) }, true},
		{resourceOf("traefik.io", "v1alpha1", "ingressroutetcps"), decodeIngressRouteTCP, true},
		{resourceOf("traefik.containo.us", "v1alpha1", "ingressroutetcps"), decodeIngressRouteTCP, true},
		{resourceOf("route.openshift.io", "v1", "routes"), decodeRoute, true},
	}
}

func resourceOf(group, version, name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: name}
}
