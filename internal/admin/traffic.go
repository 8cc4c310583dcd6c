package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/resource"
	"github.com/meshgate/meshgate/proxy"
)

const (
	sampleInterval = 2 * time.Second
	trafficWindow  = 5 * time.Minute
	// The plot's own units; page.html stretches them to fit.
	plotWidth, plotHeight = 600, 100
	timeSteps             = 4
)

// flow holds a byte count, or a rate per second, for each direction.
type flow struct {
	ToBackend uint64 `json:"to_backend"`
	ToPeer    uint64 `json:"to_peer"`
}

// trafficSample crosses upgrades as JSON, so fields can be added but never changed.
type trafficSample struct {
	Time time.Time `json:"time"`
	Rate flow      `json:"rate"`
}

// trafficHistory remembers recent rates for the status page's plot.
type trafficHistory struct {
	// Only the goroutine in Sample uses these.
	lastTime   time.Time
	lastTotals map[string]flow

	mu      sync.Mutex
	samples []trafficSample
}

// Sample records the traffic for the plot until ctx ends.
func (p *Page) Sample(ctx context.Context) {
	sample := func(now time.Time) { p.traffic.record(now, p.gateway.Stats().Routes) }
	sample(time.Now())
	resource.Every(ctx, sampleInterval, sample)
}

// record compares route by route, as the sum falls when a route is removed.
func (h *trafficHistory) record(now time.Time, routes []proxy.RouteStats) {
	var moved flow
	totals := make(map[string]flow, len(routes))
	for _, route := range routes {
		before := h.lastTotals[route.Host]
		moved.ToBackend += route.BytesToBackend - min(before.ToBackend, route.BytesToBackend)
		moved.ToPeer += route.BytesToPeer - min(before.ToPeer, route.BytesToPeer)
		totals[route.Host] = flow{route.BytesToBackend, route.BytesToPeer}
	}
	first, seconds := h.lastTotals == nil, now.Sub(h.lastTime).Seconds()
	h.lastTime = now
	h.lastTotals = totals
	if first || seconds <= 0 {
		return
	}
	rate := flow{uint64(float64(moved.ToBackend) / seconds), uint64(float64(moved.ToPeer) / seconds)}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, trafficSample{now, rate})
	h.samples = slices.DeleteFunc(h.samples, func(s trafficSample) bool { return now.Sub(s.Time) > trafficWindow })
}

// Save returns the plot's history for [Page.Load].
func (p *Page) Save() ([]byte, error) {
	p.traffic.mu.Lock()
	defer p.traffic.mu.Unlock()
	return json.Marshal(p.traffic.samples)
}

// Load takes the history of the process before this one.
func (p *Page) Load(data []byte) error {
	var samples []trafficSample
	if err := json.Unmarshal(data, &samples); err != nil {
		return err
	}
	p.traffic.mu.Lock()
	defer p.traffic.mu.Unlock()
	p.traffic.samples = samples
	return nil
}

// plot is the traffic history, ready for the page.
type plot struct {
	Width, Height int
	Peak, Span    string
	// Scale labels the rates from the top down, and Times the clock from the left.
	Scale, Times      []string
	ToBackend, ToPeer plotLine
}

type plotLine struct {
	// Points is the attribute of an SVG polyline.
	Points string
	Now    string
}

func (h *trafficHistory) plot(now time.Time) plot {
	h.mu.Lock()
	samples := slices.Clone(h.samples)
	h.mu.Unlock()
	if len(samples) == 0 {
		samples = []trafficSample{{Time: now}}
	}
	newest := samples[len(samples)-1]
	// A young gateway's plot fills the width sooner with a shorter span.
	span := min(newest.Time.Sub(samples[0].Time).Truncate(time.Minute)+time.Minute, trafficWindow)
	highest := func(s trafficSample) uint64 { return max(s.Rate.ToBackend, s.Rate.ToPeer) }
	peak := slices.MaxFunc(samples, func(a, b trafficSample) int { return cmp.Compare(highest(a), highest(b)) })
	// A power of two keeps the labels round.
	top := uint64(1) << min(bits.Len64(max(highest(peak), 1024)-1), 63)
	var times []string
	for i := timeSteps; i >= 0; i-- {
		times = append(times, newest.Time.Add(-span*time.Duration(i)/timeSteps).UTC().Format(time.TimeOnly))
	}
	line := func(rate func(flow) uint64) plotLine {
		points := make([]string, len(samples))
		for i, sample := range samples {
			x := plotWidth * (1 - newest.Time.Sub(sample.Time).Seconds()/span.Seconds())
			y := plotHeight * (1 - float64(rate(sample.Rate))/float64(top))
			points[i] = fmt.Sprintf("%.1f,%.1f", x, y)
		}
		return plotLine{Points: strings.Join(points, " "), Now: Rate(rate(newest.Rate))}
	}
	return plot{
		Width: plotWidth, Height: plotHeight,
		Scale: []string{Rate(top), Rate(top / 2), "0"}, Times: times,
		Peak:      "Peak " + Rate(highest(peak)) + " at " + peak.Time.UTC().Format(time.TimeOnly+" MST"),
		Span:      fmt.Sprintf("%.0f min", span.Minutes()),
		ToBackend: line(func(f flow) uint64 { return f.ToBackend }),
		ToPeer:    line(func(f flow) uint64 { return f.ToPeer }),
	}
}
