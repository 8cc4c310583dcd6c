package soak

import (
	"strings"
	"testing"
)

// healthyReport has twenty upgrades and then twenty rounds of one process,
// whose memory rises and falls.
func healthyReport() *report {
	r := &report{
		Costs: []cost{
			{Peers: 800, Seconds: 20, CPUMicroseconds: 4, ResidentBytes: 3000},
			{Peers: 8000, Seconds: 20, CPUMicroseconds: 4.5, ResidentBytes: 900},
		},
		FailedDials: 5, Storm: &storm{Retries: 3}, RelayStorm: &relayStorm{storm: storm{Retries: 2}},
		Cgroup: &memoryUse{LimitBytes: 512 << 20, PeakBytes: 400 << 20},
	}
	for i := range 40 {
		r.Samples = append(r.Samples, sample{PID: min(i, 19), ResidentBytes: int64(30+i%4) << 20, Descriptors: 16400 + i%3*2})
	}
	return r
}

func TestVerdicts(t *testing.T) {
	eachSample := func(change func(i int, s *sample)) func(*report) {
		return func(r *report) {
			for i := range r.Samples {
				change(i, &r.Samples[i])
			}
		}
	}
	for _, test := range []struct {
		name, failure string
		change        func(*report)
	}{
		{"healthy", "", func(*report) {}},
		{"one spike", "", func(r *report) { r.Samples[39].ResidentBytes *= 2 }},
		{"one spike in a brief run", "", func(r *report) {
			r.Samples = r.Samples[16:24]
			r.Samples[7].ResidentBytes *= 2
			r.Samples[7].Descriptors *= 2
		}},
		{"a leak in a brief run", "memory is rising", func(r *report) {
			r.Samples = r.Samples[16:24]
			for i := range r.Samples {
				r.Samples[i].ResidentBytes = int64(30+5*i) << 20
			}
		}},
		{"too small to judge cost", "", func(r *report) { r.Costs[0].Peers, r.Costs[1].CPUMicroseconds = 20, 99 }},
		{"a heap that had room for the few", "", func(r *report) { r.Costs[0].ResidentBytes = -100 }},
		{"memory that grows with the square", "costs more", func(r *report) { r.Costs[0].ResidentBytes, r.Costs[1].ResidentBytes = 600, 6000 }},
		{"a lost connection", "1 connections were lost", func(r *report) { r.Lost = 1 }},
		{"an OOM kill", "killed for lack of memory", func(r *report) { r.Cgroup.OOMKills = 1 }},
		{"socket buffers past the limit", "outgrew", func(r *report) { r.Cgroup.PeakBytes *= 2 }},
		{"a lost byte", "1 bytes were lost", func(r *report) { r.BytesLost = 1 }},
		{"a refusal outside the storm", "1 dials failed", func(r *report) { r.FailedDials++ }},
		{"a memory leak", "memory is rising", eachSample(func(i int, s *sample) { s.ResidentBytes += int64(max(0, i-19)) << 20 })},
		{"a descriptor leak", "descriptors are rising", eachSample(func(i int, s *sample) { s.Descriptors += 2 * i })},
		{"work that grows with the square", "costs more", func(r *report) { r.Costs[1].CPUMicroseconds = 40 }},
	} {
		r := healthyReport()
		test.change(r)
		r.judge()
		var text strings.Builder
		if err := r.writeText(&text); err != nil {
			t.Fatal(err)
		}
		passed := strings.HasSuffix(text.String(), "\nPASS\n")
		if passed != (test.failure == "") || !strings.Contains(strings.Join(r.Failures, "\n"), test.failure) {
			t.Errorf("%s: got %q", test.name, r.Failures)
		}
	}
}
