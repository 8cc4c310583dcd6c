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

	reloadsSucceeded, reloadsFailed atomic.Uint64
	lastReloadFailed                atomic.Bool
}

func (*processCollector) Describe(out chan<- *prometheus.Desc) {
	out <- buildDesc
	out <- reloadsDesc
	out <- lastReloadDesc
	out <- expiryDesc
}

func (p *processCollector) Collect(metrics chan<- prometheus.Metric) {
	out := samples(metrics)
	out.gauge(buildDesc, 1, p.version)
	out.counter(reloadsDesc, p.reloadsSucceeded.Load(), "success")
	out.counter(reloadsDesc, p.reloadsFailed.Load(), "failure")
	out.gauge(lastReloadDesc, oneIf(!p.lastReloadFailed.Load()))
	if p.expiries == nil {
		return
	}
	for file, expiry := range p.expiries() {
		out.gauge(expiryDesc, float64(expiry.Unix()), file)
	}
}
