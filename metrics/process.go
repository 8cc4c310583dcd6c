package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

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

// processCollector reports what belongs to the program around the proxy.
type processCollector struct {
	version  string
	expiries func() map[string]time.Time
}

func (*processCollector) Describe(out chan<- *prometheus.Desc) {
	out <- buildDesc
	out <- expiryDesc
}

func (p *processCollector) Collect(metrics chan<- prometheus.Metric) {
	out := samples(metrics)
	out.gauge(buildDesc, 1, p.version)
	if p.expiries == nil {
		return
	}
	for file, expiry := range p.expiries() {
		out.gauge(expiryDesc, float64(expiry.Unix()), file)
	}
}

type reloadCollector struct {
	succeeded, failed atomic.Uint64
	lastFailed        atomic.Bool
}

func (*reloadCollector) Describe(out chan<- *prometheus.Desc) {
	out <- reloadsDesc
	out <- lastReloadDesc
}

func (r *reloadCollector) Collect(metrics chan<- prometheus.Metric) {
	out := samples(metrics)
	out.counter(reloadsDesc, r.succeeded.Load(), "success")
	out.counter(reloadsDesc, r.failed.Load(), "failure")
	out.gauge(lastReloadDesc, oneIf(!r.lastFailed.Load()))
}
