package traffic

import (
	"math"
	"sync"
	"time"
)

// Buckets are 2% wide, from a microsecond to over six minutes.
const (
	bucketGrowth = 1.02
	bucketCount  = 1000
)

// Percentiles sums up durations, in milliseconds. Max is exact, and the
// others are at most 2% too high.
type Percentiles struct {
	Samples int64   `json:"samples"`
	P50     float64 `json:"p50_ms"`
	P90     float64 `json:"p90_ms"`
	P99     float64 `json:"p99_ms"`
	P999    float64 `json:"p999_ms"`
	Max     float64 `json:"max_ms"`
}

// histogram holds any number of durations in fixed memory.
type histogram struct {
	mu      sync.Mutex
	buckets [bucketCount]int64
	samples int64
	longest time.Duration
}

func (h *histogram) record(duration time.Duration) {
	microseconds := max(1, float64(duration)/float64(time.Microsecond))
	bucket := min(bucketCount-1, int(math.Ceil(math.Log(microseconds)/math.Log(bucketGrowth))))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.buckets[bucket]++
	h.samples++
	h.longest = max(h.longest, duration)
}

func (h *histogram) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.buckets, h.samples, h.longest = [bucketCount]int64{}, 0, 0
}

func (h *histogram) percentiles() Percentiles {
	h.mu.Lock()
	defer h.mu.Unlock()
	longest := float64(h.longest.Microseconds()) / 1000
	at := func(fraction float64) float64 {
		remaining := int64(math.Ceil(fraction * float64(h.samples)))
		for bucket, count := range &h.buckets {
			if remaining -= count; remaining <= 0 {
				return min(longest, math.Ceil(math.Pow(bucketGrowth, float64(bucket)))/1000)
			}
		}
		return longest
	}
	return Percentiles{Samples: h.samples, P50: at(0.5), P90: at(0.9), P99: at(0.99), P999: at(0.999), Max: longest}
}
