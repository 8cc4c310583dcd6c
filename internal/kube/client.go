package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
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
	raw  rest.Interface
	http *http.Client
	// namespace is the pod's own, or that of the kubeconfig's context.
	namespace string
}

func newClient(kubeconfig string) (*client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: run in a pod that has a ServiceAccount token, or give --kubeconfig a file with a current context")
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	c := &client{}
	if c.namespace, _, err = loader.Namespace(); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}

	config = dynamic.ConfigFor(config)
	config.UserAgent = component
	config.WarningHandler = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	config.QPS = -1 // Readers and writers pace themselves, so that writes never delay a watch.
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	if c.raw, err = rest.UnversionedRESTClientForConfigAndClient(config, c.http); err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	c.Interface = dynamic.New(c.raw)
	return c, nil
}

func (c *client) close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

func groupPath(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/api/" + resource.Version
	}
	return "/apis/" + resource.Group + "/" + resource.Version
}

var klogOnce sync.Once

// captureKlog keeps client-go, whose logger is global, from writing to stderr.
func captureKlog(logger *slog.Logger) {
	klogOnce.Do(func() { klog.SetSlogLogger(slog.New(debugHandler{logger.Handler()})) })
}

// debugHandler lowers client-go's messages to debug: it repeats at each retry
// what we report once.
type debugHandler struct{ slog.Handler }

func (h debugHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && h.Handler.Enabled(ctx, slog.LevelDebug)
}

func (h debugHandler) Handle(ctx context.Context, record slog.Record) error {
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = slog.LevelDebug
	return h.Handler.Handle(ctx, record)
}

func (h debugHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return debugHandler{h.Handler.WithAttrs(attrs)}
}

func (h debugHandler) WithGroup(name string) slog.Handler {
	return debugHandler{h.Handler.WithGroup(name)}
}
