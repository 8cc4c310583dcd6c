package testkit

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// Get fetches a URL, with no proxy and on a connection of its own.
func Get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	must.Succeed(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	must.Succeed(t, err)
	return response.StatusCode, string(content)
}

// SumMetric adds up, in a Prometheus text exposition, the samples of a metric
// that have these labels and values. With no such sample it returns 0.
func SumMetric(t testing.TB, exposition, name string, labels ...string) float64 {
	t.Helper()
	var sum float64
	for line := range strings.Lines(exposition) {
		line = strings.TrimSpace(line)
		if isSample(line, name, labels) {
			value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			must.Succeed(t, err)
			sum += value
		}
	}
	return sum
}

func isSample(line, name string, labels []string) bool {
	line = strings.Replace(line, "{", ",", 1)
	for i := 0; i < len(labels); i += 2 {
		if !strings.Contains(line, fmt.Sprintf(",%s=%q", labels[i], labels[i+1])) {
			return false
		}
	}
	return strings.HasPrefix(line, name+",") || strings.HasPrefix(line, name+" ")
}

// Get fetches a path, such as "/readyz", from the metrics listener.
func (g *Gateway) Get(path string) (status int, body string) {
	g.t.Helper()
	return Get(g.t, "http://"+g.AddrOf("metrics")+path)
}

// Metric scrapes the gateway and applies [SumMetric].
func (g *Gateway) Metric(name string, labels ...string) float64 {
	g.t.Helper()
	_, exposition := g.Get("/metrics")
	return SumMetric(g.t, exposition, name, labels...)
}

// WaitMetric waits until [Gateway.Metric] has this value.
func (g *Gateway) WaitMetric(want float64, name string, labels ...string) {
	g.t.Helper()
	Eventually(g.t, fmt.Sprintf("%s%q to be %v", name, labels, want), func() bool {
		return g.Metric(name, labels...) == want
	})
}
