// Package metrics exports a proxy's statistics to Prometheus.
//
//	exporter := metrics.NewExporter(metrics.Options{Stats: server.Stats, Version: "1.0.0"})
//	http.Serve(listener, exporter) // /metrics, /healthz and /readyz
//
// A program that already has a registry adds [NewCollector] to it instead.
package metrics

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meshgate/meshgate/proxy"
)

const maxConcurrentScrapes = 32

var (
	buildDesc = describe("meshgate_build_info",
		"Always 1; the label holds the running version.", "version")
	reloadsDesc = describe("meshgate_config_reloads_total",
		"Attempts to reload the configuration.", "result")
	lastReloadDesc = describe("meshgate_config_last_reload_successful",
		"0 from a failed reload until one succeeds, otherwise 1.")
	expiryDesc = describe("meshgate_certificate_expiry_timestamp_seconds",
		"When the certificate in a file expires, in seconds since 1970.", "file")
)

// Options says where an [Exporter] finds its figures. The functions may be
// nil, and are called concurrently.
type Options struct {
	// Stats is usually [proxy.Server.Stats]. Without it, the metrics of the
	// proxy and of its reloads are left out.
	Stats func() proxy.Stats
	// Version labels meshgate_build_info.
	Version string
	// Healthy answers /healthz, which fails with its error. Nil means always healthy.
	Healthy func(context.Context) error
	// Ready answers /readyz. Nil means always ready.
	Ready func() bool
	// Obstacles gives the lines that a failing /readyz adds to say why. It may be nil.
	Obstacles func() []string
	// CertificateExpiries returns the expiry of each certificate in use, by file.
	CertificateExpiries func() map[string]time.Time
}

// Exporter is a read-only [http.Handler] for /metrics, /healthz and /readyz.
// Its metrics cover the proxy, the Go runtime and the process.
type Exporter struct {
	registry *prometheus.Registry
	mux      *http.ServeMux

	reloads, failedReloads atomic.Uint64
	lastReloadFailed       atomic.Bool
}

// NewExporter returns an exporter with a registry of its own.
func NewExporter(options Options) *Exporter {
	e := &Exporter{registry: prometheus.NewRegistry(), mux: http.NewServeMux()}
	e.registry.MustRegister(processCollector(options),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if options.Stats != nil {
		e.registry.MustRegister(NewCollector(options.Stats), prometheus.CollectorFunc(e.collectReloads))
	}
	e.mux.Handle("GET /metrics", promhttp.HandlerFor(e.registry, promhttp.HandlerOpts{
		ErrorHandling:       promhttp.ContinueOnError,
		MaxRequestsInFlight: maxConcurrentScrapes,
	}))
	e.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if options.Healthy != nil {
			if err := options.Healthy(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	e.mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if options.Ready != nil && !options.Ready() {
			lines := []string{"not ready"}
			if options.Obstacles != nil {
				lines = append(lines, options.Obstacles()...)
			}
			http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	return e
}

// Register adds a collector's metrics to /metrics.
func (e *Exporter) Register(collector prometheus.Collector) error {
	return e.registry.Register(collector)
}

// ObserveReload counts one reload of the configuration, which failed unless
// err is nil.
func (e *Exporter) ObserveReload(err error) {
	e.lastReloadFailed.Store(err != nil)
	if err != nil {
		e.failedReloads.Add(1)
	} else {
		e.reloads.Add(1)
	}
}

// ServeHTTP answers GET and HEAD requests, and refuses every other method.
func (e *Exporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mux.ServeHTTP(w, r)
}

// processCollector reports what belongs to the program around the proxy.
type processCollector Options

func (processCollector) Describe(out chan<- *prometheus.Desc) {
	out <- buildDesc
	out <- expiryDesc
}

func (p processCollector) Collect(out chan<- prometheus.Metric) {
	samples(out).gauge(buildDesc, 1, p.Version)
	if p.CertificateExpiries != nil {
		for file, expiry := range p.CertificateExpiries() {
			samples(out).gauge(expiryDesc, float64(expiry.Unix()), file)
		}
	}
}

func (e *Exporter) collectReloads(out chan<- prometheus.Metric) {
	samples(out).counter(reloadsDesc, e.reloads.Load(), "success")
	samples(out).counter(reloadsDesc, e.failedReloads.Load(), "failure")
	samples(out).gauge(lastReloadDesc, oneIf(!e.lastReloadFailed.Load()))
}
