package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

const (
	component      = "meshgate"
	dialTimeout    = 5 * time.Second
	requestTimeout = 30 * time.Second
)

// client is the connection to the API server.
type client struct {
	dynamic.Interface
	raw *rest.RESTClient
	// namespace is the pod's own, or that of the kubeconfig's context.
	namespace string
}

func newClient(kubeconfig string) (*client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: run in a pod that has a ServiceAccount token, " +
			"or give --kubeconfig a file with a current context")
	}
	namespace, _, namespaceErr := loader.Namespace()
	if err := cmp.Or(err, namespaceErr); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}

	config = dynamic.ConfigFor(config)
	config.UserAgent = component
	config.WarningHandler = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	config.QPS = -1 // Readers and writers pace themselves, so that writes never delay a watch.
	raw, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	return &client{Interface: dynamic.New(raw), raw: raw, namespace: namespace}, nil
}

func (c *client) close() { utilnet.CloseIdleConnectionsFor(c.raw.Client.Transport) }

// get decodes what the API server has at a path.
func (c *client) get(ctx context.Context, into any, path ...string) error {
	result := c.raw.Get().AbsPath(path...).Timeout(requestTimeout).Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return result.Error() // This one has the API server's own words.
	}
	return json.Unmarshal(body, into)
}

func groupPath(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/api/" + resource.Version
	}
	return "/apis/" + resource.Group + "/" + resource.Version
}

// client-go's logger is global and writes to stderr. It would repeat at each retry what we report once.
func init() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) }

// kind is a resource that we watch.
type kind struct {
	resource schema.GroupVersionResource
	decode   func(json []byte) item
	// restricts is true for the kinds that can hold a restriction.
	restricts bool
}

var (
	serviceKind            = kind{resource: resourceOf("", "v1", "services"), decode: decoding(readService)}
	ingressResource        = resourceOf("networking.k8s.io", "v1", "ingresses")
	meshResource           = resourceOf("awx.ansible.com", "v1alpha1", "awxmeshingresses")
	controllerMeshResource = resourceOf("automationcontroller.ansible.com", "v1alpha1", "automationcontrollermeshingresses")
	deploymentResource     = resourceOf("apps", "v1", "deployments")
	daemonSetResource      = resourceOf("apps", "v1", "daemonsets")
	policyResource         = resourceOf("networking.k8s.io", "v1", "networkpolicies")
)

func watchedKinds(classes ingressClasses) []kind {
	return []kind{
		serviceKind,
		{resourceOf("discovery.k8s.io", "v1", "endpointslices"), decoding(readEndpointSlice), false},
		{meshResource, decoding(readMeshIngress), true},
		{controllerMeshResource, decoding(readMeshIngress), true},
		{ingressResource, decoding(classes.readIngress), true},
		{resourceOf("traefik.io", "v1alpha1", "ingressroutetcps"), decoding(readIngressRouteTCP), true},
		{resourceOf("traefik.containo.us", "v1alpha1", "ingressroutetcps"), decoding(readIngressRouteTCP), true},
		{resourceOf("route.openshift.io", "v1", "routes"), decoding(readRoute), true},
	}
}

// decoding has read reduce an object. Only custom kinds can be malformed, as the API server enforces the types of its own.
func decoding[T any](read func(in *T, malformed error) item) func([]byte) item {
	return func(data []byte) item {
		var in T
		return read(&in, utiljson.Unmarshal(data, &in))
	}
}

func resourceOf(group, version, name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group, Version: version, Resource: name}
}
