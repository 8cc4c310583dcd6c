package page

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meshgate/meshgate/internal/admin/report"
	"github.com/meshgate/meshgate/proxy"
)

const (
	sampleInterval = 2 * time.Second
	trafficWindow  = 5 * time.Minute
	// The plot's own units; page.html stretches them to fit.
	plotWidth, plotHeight = 600, 100
)

// flow holds a byte count, or a rate per second, for each direction.
type flow struct{ toBackend, toPeer uint64 }

type trafficSample struct {
	time time.Time
	rate flow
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
	for ticks := time.Tick(sampleInterval); ctx.Err() == nil; {
		p.traffic.record(time.Now(), p.gateway.Stats().Routes)
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}

// record compares route by route, as the sum falls when a route is removed.
func (h *trafficHistory) record(now time.Time, routes []proxy.RouteStats) {
	var moved flow
	totals := make(map[string]flow, len(routes))
	for _, route := range routes {
		before := h.lastTotals[route.Host]
		moved.toBackend += route.BytesToBackend - min(before.toBackend, route.BytesToBackend)
		moved.toPeer += route.BytesToPeer - min(before.toPeer, route.BytesToPeer)
		totals[route.Host] = flow{route.BytesToBackend, route.BytesToPeer}
	}
	first, seconds := h.lastTotals == nil, now.Sub(h.lastTime).Seconds()
	h.lastTime, h.lastTotals = now, totals
	if first || seconds <= 0 {
		return
	}
	rate := flow{uint64(float64(moved.toBackend) / seconds), uint64(float64(moved.toPeer) / seconds)}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, trafficSample{now, rate})
	h.samples = slices.DeleteFunc(h.samples, func(s trafficSample) bool { return now.Sub(s.time) > trafficWindow })
}

// plot is the traffic history, ready for the page.
type plot struct {
	Width, Height int
	// Peak labels the top edge and Span the left one.
	Peak, Span        string
	ToBackend, ToPeer plotLine
}

type plotLine struct {
	// Points is the attribute of an SVG polyline.
	Points string
	Now    string
}

func (h *trafficHistory) plot() plot {
	h.mu.Lock()
	samples := slices.Clone(h.samples)
	h.mu.Unlock()
	if len(samples) == 0 {
		samples = []trafficSample{{}}
	}
	newest := samples[len(samples)-1]
	// A young gateway's plot fills the width sooner with a shorter span.
	span := min(newest.time.Sub(samples[0].time).Truncate(time.Minute)+time.Minute, trafficWindow)
	peak := uint64(1024)
	for _, sample := range samples {
		peak = max(peak, sample.rate.toBackend, sample.rate.toPeer)
	}
	line := func(rate func(flow) uint64) plotLine {
		points := make([]string, len(samples))
		for i, sample := range samples {
			x := plotWidth * (1 - newest.time.Sub(sample.time).Seconds()/span.Seconds())
			y := plotHeight * (1 - float64(rate(sample.rate))/float64(peak))
			points[i] = fmt.Sprintf("%.1f,%.1f", x, y)
		}
		return plotLine{Points: strings.Join(points, " "), Now: report.Bytes(rate(newest.rate)) + "/s"}
	}
	return plot{
		Width: plotWidth, Height: plotHeight,
		Peak: report.Bytes(peak) + "/s", Span: fmt.Sprintf("%.0f min", span.Minutes()),
		ToBackend: line(func(f flow) uint64 { return f.toBackend }),
		ToPeer:    line(func(f flow) uint64 { return f.toPeer }),
	}
}
