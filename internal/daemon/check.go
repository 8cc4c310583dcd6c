package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/kube"
	"github.com/meshgate/meshgate/internal/relay"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
)

const clusterListTimeout = 30 * time.Second

// Check returns the settings that [Run] would serve, the cluster's routes
// included. It loads every certificate, but binds and changes nothing.
func Check(ctx context.Context, flags *config.Flags) (*config.Settings, error) {
	settings, err := config.Load(flags)
	if err != nil {
		return nil, ConfigError{err}
	}
	var logged warningLog
	log := slog.New(&logged)
	store := certs.NewStore(log)
	defer store.Close()

	handlers, _, err := relay.New(store).Prepare(settings.Relays)
	if err == nil && settings.Tunnel != nil {
		_, err = gateway.New(gateway.Options{Store: store, Log: log}).Prepare(settings)
	}
	if err != nil {
		return nil, ConfigError{err}
	}
	clusterRoutes, clusterWarnings, err := listCluster(ctx, flags)
	if err != nil {
		return nil, err
	}

	settings = settings.WithClusterRoutes(clusterRoutes)
	for i, route := range settings.Proxy.Routes {
		settings.Proxy.Routes[i].Handler = handlers[route.Host]
	}
	if err := settings.Proxy.Validate(); err != nil {
		return nil, ConfigError{err}
	}
	store.Close() // Nothing logs after this.
	slices.Sort(logged.lines)
	settings.Warnings = slices.Concat(settings.Warnings, slices.Compact(logged.lines), clusterWarnings)
	return settings, nil
}

func listCluster(ctx context.Context, flags *config.Flags) (routes []config.ClusterRoute, warnings []string, err error) {
	if !flags.Kubernetes {
		return nil, nil, nil
	}
	source, err := kube.New(flags, nil)
	if err != nil {
		return nil, nil, ConfigError{err}
	}
	ctx, cancel := context.WithTimeout(ctx, clusterListTimeout)
	defer cancel()
	return source.List(ctx)
}

// warningLog keeps the warnings that a running gateway would log, such as a
// certificate's near expiry.
type warningLog struct {
	mu    sync.Mutex
	lines []string
}

func (*warningLog) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (w *warningLog) WithAttrs([]slog.Attr) slog.Handler             { return w }
func (w *warningLog) WithGroup(string) slog.Handler                  { return w }

func (w *warningLog) Handle(_ context.Context, record slog.Record) error {
	var line strings.Builder
	line.WriteString(record.Message)
	for attr := range record.Attrs {
		fmt.Fprintf(&line, " %s=%q", attr.Key, attr.Value)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lines = append(w.lines, line.String())
	return nil
}
