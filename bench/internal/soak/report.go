package soak

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"

	"github.com/meshgate/meshgate/bench/internal/traffic"
)

// report is the outcome of a run.
type report struct {
	Peers            int     `json:"peers"`
	Streams          int     `json:"streams"`
	ResumableStreams int     `json:"resumable_streams"`
	Seconds          float64 `json:"seconds"`

	Restarts        int   `json:"restarts"`
	Drains          int   `json:"drains"`
	Reloads         int   `json:"reloads"`
	BackendRestarts int   `json:"backend_restarts"`
	StalledReaders  int   `json:"stalled_readers"`
	SilentClients   int   `json:"silent_clients"`
	LargeMessages   int64 `json:"large_relay_messages"`
	// UpgradePauses has one entry for each upgrade, in milliseconds.
	UpgradePauses []float64 `json:"upgrade_pauses_ms"`

	// Lost counts the connections that should have lived and did not.
	Lost         int64            `json:"connections_lost"`
	FailedDials  int64            `json:"failed_dials"`
	BytesChecked int64            `json:"bytes_checked"`
	BytesLost    int64            `json:"bytes_lost"`
	Errors       map[string]int64 `json:"errors,omitempty"`

	Samples     []sample `json:"samples"`
	Memory      *trend   `json:"memory,omitempty"`
	Descriptors *trend   `json:"descriptors,omitempty"`
	Costs       []cost   `json:"cost_per_connection"`
	// CostVerdict is "level", "rising" or, for a small or short run, "not judged".
	CostVerdict string      `json:"cost_verdict"`
	Storm       *storm      `json:"redial_storm,omitempty"`
	RelayStorm  *relayStorm `json:"relay_storm,omitempty"`
	Fleet       *fleet      `json:"fleet,omitempty"`
	Cgroup      *memoryUse  `json:"cgroup,omitempty"`

	// Failures is empty if the run passed.
	Failures []string `json:"failures"`
}

// sample is the gateway at the end of a round, with only its lasting connections.
type sample struct {
	Seconds       float64 `json:"seconds"`
	PID           int     `json:"pid"`
	ResidentBytes int64   `json:"resident_bytes"`
	Descriptors   int     `json:"descriptors"`
}

// cost is what one idle peer costs the gateway when there are Peers of them.
type cost struct {
	Peers           int     `json:"peers"`
	Seconds         float64 `json:"seconds"`
	CPUMicroseconds float64 `json:"cpu_us_per_second"`
	ResidentBytes   float64 `json:"resident_bytes"`
	Descriptors     float64 `json:"descriptors"`
}

type storm struct {
	Peers   int     `json:"peers"`
	In      int64   `json:"peers_in"`
	Seconds float64 `json:"seconds"`
	// Retries counts the dials that failed, after which the peer dialled again.
	Retries int64               `json:"retries"`
	Dials   traffic.Percentiles `json:"dials"`
}

func (s storm) String() string {
	return fmt.Sprintf("%d of %d in after %.1f s, with %d retries; dial p50 %.0f ms, p99 %.0f ms",
		s.In, s.Peers, s.Seconds, s.Retries, s.Dials.P50, s.Dials.P99)
}

type relayStorm struct {
	storm
	// The longest round trip of an open passthrough link and of /readyz meanwhile, in milliseconds.
	LinkWait  float64 `json:"longest_link_wait_ms"`
	ReadyWait float64 `json:"longest_readyz_wait_ms"`
}

func (r *report) add(counts traffic.Counts) {
	r.Lost += counts.Lost
	r.FailedDials += counts.FailedDials
	r.BytesChecked += counts.BytesChecked
	r.Errors = counts.Plus(traffic.Counts{Errors: r.Errors}).Errors
}

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

func (r *report) writeText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(r.Samples) > 0 {
		fmt.Fprint(out, "\nSecond\tProcess\tResident MiB\tDescriptors\n")
	}
	for _, s := range r.Samples {
		fmt.Fprintf(out, "%.0f\t%d\t%.1f\t%d\n", s.Seconds, s.PID, mebibytes(s.ResidentBytes), s.Descriptors)
	}
	if len(r.Costs) > 0 {
		fmt.Fprint(out, "\nIdle peers\tCPU µs/s each\tResident bytes each\tDescriptors each\n")
	}
	for _, c := range r.Costs {
		fmt.Fprintf(out, "%d\t%.2f\t%.0f\t%.2f\n", c.Peers, c.CPUMicroseconds, c.ResidentBytes, c.Descriptors)
	}
	r.writeSummary(out)
	fmt.Fprintln(out)
	for _, failure := range r.Failures {
		fmt.Fprintln(out, "FAIL:", failure)
	}
	if len(r.Failures) == 0 {
		fmt.Fprintln(out, "PASS")
	}
	return out.Flush()
}

func (r *report) writeSummary(out io.Writer) {
	fmt.Fprintf(out, "\nRun\t%d peers, %d streams and %d resumable ones, %.0f s in all\n", r.Peers, r.Streams, r.ResumableStreams, r.Seconds)
	fmt.Fprintf(out, "Events\t%d reloads, %d upgrades, %d restarts, %d drains, %d backend restarts, "+
		"%d stalled readers, %d silent clients, %d relay messages of 1 MiB\n",
		r.Reloads, len(r.UpgradePauses), r.Restarts, r.Drains, r.BackendRestarts, r.StalledReaders, r.SilentClients, r.LargeMessages)
	fmt.Fprintf(out, "Connections\t%d lost, %d failed dials\n", r.Lost, r.FailedDials)
	for _, kind := range slices.Sorted(maps.Keys(r.Errors)) {
		fmt.Fprintf(out, "\t%d x %q\n", r.Errors[kind], kind)
	}
	fmt.Fprintf(out, "Bytes\t%d checked each way, %d lost\n", r.BytesChecked, r.BytesLost)
	if len(r.UpgradePauses) > 0 {
		fmt.Fprintf(out, "Upgrade pauses\tlongest %.0f ms; each %.0f\n", slices.Max(r.UpgradePauses), r.UpgradePauses)
	}
	if r.Memory != nil {
		fmt.Fprintf(out, "Memory\t%s: %.1f to %.1f MiB in the last process\n",
			r.Memory.Verdict, mebibytes(r.Memory.Early), mebibytes(r.Memory.Late))
	}
	if r.Descriptors != nil {
		fmt.Fprintf(out, "Descriptors\t%s: %d to %d\n", r.Descriptors.Verdict, r.Descriptors.Early, r.Descriptors.Late)
	}
	fmt.Fprintf(out, "Cost per connection\t%s\n", r.CostVerdict)
	if s := r.RelayStorm; s != nil {
		fmt.Fprintf(out, "Relay storm\t%v\n\tlongest wait of an open link %.0f ms, of /readyz %.0f ms\n", s.storm, s.LinkWait, s.ReadyWait)
	}
	if r.Storm != nil {
		fmt.Fprintf(out, "Redial storm\t%v\n", *r.Storm)
	}
	if f := r.Fleet; f != nil {
		limit := "no CPU limit"
		if f.CPULimit > 0 {
			limit = fmt.Sprint(f.CPULimit, " cores")
		}
		fmt.Fprintf(out, "Sites\t%d on a gateway with %s; seconds to resume after each upgrade: %.1f\n", f.Sites, limit, f.Resumes)
		fmt.Fprintf(out, "\t%d upgrades of sites, beside %d links that were reset\n", f.SiteUpgrades, f.Resets)
	}
	if c := r.Cgroup; c != nil {
		fmt.Fprintf(out, "Memory cgroup\tat most %.0f of %.0f MiB, socket buffers included; %d OOM kills\n",
			mebibytes(c.PeakBytes), mebibytes(c.LimitBytes), c.OOMKills)
	}
}
