package soak

import (
	"fmt"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
)

const (
	// memorySlack covers a garbage-collected heap's rise and fall, and a young
	// process paging in its code. A tenth of the whole is allowed if that is more.
	memorySlack = 8 << 20
	// descriptorSlack covers the pool of pipes, which grows with bursts.
	descriptorSlack = 32
	// costSlack is how much more a connection may cost at ten times the number.
	costSlack = 1.5
	// heapStep is the least growth that a reading can show: below it, new
	// connections may only have filled room that the heap already had.
	heapStep = 1 << 20
	// Fewer peers than this cost too little to tell from the fixed costs.
	minPeersForCost = 500

	// resumeWithin is Receptor's limit on silence.
	resumeWithin = 21 * time.Second

	verdictFlat, verdictLevel, verdictRising, verdictNone = "flat", "level", "rising", "not judged"
)

// trend compares the median of a series' first third with that of its last.
type trend struct {
	Early   int64  `json:"early"`
	Late    int64  `json:"late"`
	Verdict string `json:"verdict"`
}

func newTrend(series []int64, slack func(early int64) int64) *trend {
	if len(series) < 2 {
		return nil
	}
	// The lower median: a brief run has thirds of two, and one spike must not decide.
	median := func(values []int64) int64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }
	third := (len(series) + 2) / 3
	t := &trend{Early: median(series[:third]), Late: median(series[len(series)-third:]), Verdict: verdictFlat}
	if t.Late-t.Early > slack(t.Early) {
		t.Verdict = verdictRising
	}
	return t
}

// judge fills in the verdicts, and adds a failure for each that is bad.
func (r *report) judge() {
	var memory, descriptors []int64
	for i, s := range r.Samples {
		descriptors = append(descriptors, int64(s.Descriptors))
		// In its first sample, a process is only seconds old.
		if i > 0 && r.Samples[i-1].PID == r.Samples[len(r.Samples)-1].PID {
			memory = append(memory, s.ResidentBytes)
		}
	}
	r.Memory = newTrend(memory, func(early int64) int64 { return max(memorySlack, early/10) })
	r.Descriptors = newTrend(descriptors, func(int64) int64 { return descriptorSlack })
	r.CostVerdict = judgeCosts(r.Costs)

	refused := r.FailedDials
	if r.Storm != nil {
		refused -= r.Storm.Retries // There, it is enough that all get in.
	}
	if r.RelayStorm != nil {
		refused -= r.RelayStorm.Retries
	}
	if c := r.Cgroup; c != nil {
		r.failIf(c.OOMKills > 0, "the gateway was killed for lack of memory")
		// Under v1 the kernel does not hold socket buffers to the limit.
		r.failIf(c.PeakBytes > c.LimitBytes, "the gateway and its socket buffers outgrew the memory limit")
	}
	if f := r.Fleet; f != nil {
		r.failIf(len(f.Resumes) > 0 && slices.Max(f.Resumes) > resumeWithin.Seconds(), "a site's link waited longer than Receptor does")
	}
	r.failIf(r.Lost > 0, fmt.Sprintf("%d connections were lost", r.Lost))
	r.failIf(r.BytesLost != 0, fmt.Sprintf("%d bytes were lost", r.BytesLost))
	r.failIf(refused > 0, fmt.Sprintf("%d dials failed", refused))
	r.failIf(r.Memory != nil && r.Memory.Verdict == verdictRising, "memory is rising")
	r.failIf(r.Descriptors != nil && r.Descriptors.Verdict == verdictRising, "descriptors are rising")
	r.failIf(r.CostVerdict == verdictRising, "a connection costs more when there are more of them")
}

func (r *report) failIf(failed bool, failure string) {
	if failed {
		r.Failures = append(r.Failures, failure)
	}
}

func judgeCosts(costs []cost) string {
	if len(costs) < 2 || costs[0].Peers < minPeersForCost || costs[0].Seconds < traffic.Heartbeat.Seconds() {
		return verdictNone
	}
	few, many := costs[0], costs[1]
	few.ResidentBytes = max(few.ResidentBytes, heapStep/float64(few.Peers))
	if many.CPUMicroseconds > few.CPUMicroseconds*costSlack || many.ResidentBytes > few.ResidentBytes*costSlack {
		return verdictRising
	}
	return verdictLevel
}
