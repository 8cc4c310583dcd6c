package kube

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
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

func groupPath(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/api/" + resource.Version
	}
	return "/apis/" + resource.Group + "/" + resource.Version
}

// client-go's logger is global and writes to stderr. It would repeat at each retry what we report once.
func init() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) }
