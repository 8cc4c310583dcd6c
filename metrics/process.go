package metrics

import "github.com/prometheus/client_golang/prometheus"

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
