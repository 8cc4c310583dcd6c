package load

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/meshgate/meshgate/bench/internal/traffic"
)

// result is the outcome of a run of peers. Bytes and rates are those of one
// direction; the echoes make as many again.
type result struct {
	Target  string  `json:"target"`
	Host    string  `json:"host"`
	Seconds float64 `json:"seconds"`
	Peers   int64   `json:"peers"`
	Streams int64   `json:"streams"`
	// Finished counts the peers and streams that were connected at the end and got their last echo.
	Finished int64 `json:"finished"`

	BytesSent         int64   `json:"bytes_sent"`
	BytesChecked      int64   `json:"bytes_checked"`
	MegabitsPerSecond float64 `json:"mbits_per_second"`
	MessagesPerSecond float64 `json:"messages_per_second"`

	Latency struct {
		Dial      traffic.Percentiles `json:"dial"`
		Heartbeat traffic.Percentiles `json:"heartbeat"`
		Stream    traffic.Percentiles `json:"stream"`
	} `json:"latency"`

	FailedDials int64            `json:"failed_dials"`
	LostLinks   int64            `json:"lost_links"`
	Errors      map[string]int64 `json:"errors"`
}

func newResult(target traffic.Target, idle, streams traffic.Counts) *result {
	total := idle.Plus(streams)
	r := &result{
		Target: target.Address, Host: target.Host, Peers: idle.Peers, Streams: streams.Peers, Finished: total.Finished,
		BytesSent: total.BytesSent, BytesChecked: total.BytesChecked,
		FailedDials: total.FailedDials, LostLinks: total.Lost, Errors: total.Errors,
	}
	r.Latency.Dial, r.Latency.Heartbeat, r.Latency.Stream = idle.Dials, idle.RoundTrips, streams.RoundTrips
	if idle.Peers == 0 {
		r.Latency.Dial = streams.Dials
	}
	return r
}

func (r *result) setRates(before, after traffic.Counts, elapsed time.Duration) {
	if r.Seconds = elapsed.Seconds(); r.Seconds > 0 {
		r.MegabitsPerSecond = float64(after.BytesChecked-before.BytesChecked) * 8 / 1e6 / r.Seconds
		r.MessagesPerSecond = float64(after.MessagesChecked-before.MessagesChecked) / r.Seconds
	}
}

func (r *result) verdict() error {
	if links := r.Peers + r.Streams; r.FailedDials+r.LostLinks > 0 || r.Finished < links {
		return fmt.Errorf("%d dials failed, %d links were lost, and %d of %d finished", r.FailedDials, r.LostLinks, r.Finished, links)
	}
	return nil
}

func (r *result) write(w io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nTarget\t%s as %s, for %.1f s\n", r.Target, r.Host, r.Seconds)
	fmt.Fprintf(table, "Links\t%d idle and %d streaming; %d finished\n", r.Peers, r.Streams, r.Finished)
	fmt.Fprintf(table, "Throughput\t%.1f Mbit/s and %.0f messages/s, each way\n", r.MegabitsPerSecond, r.MessagesPerSecond)
	fmt.Fprintf(table, "Checked\t%d of %d bytes sent\n", r.BytesChecked, r.BytesSent)
	fmt.Fprintf(table, "Errors\t%d failed dials, %d lost links\n", r.FailedDials, r.LostLinks)
	for _, kind := range slices.Sorted(maps.Keys(r.Errors)) {
		fmt.Fprintf(table, "\t%d x %q\n", r.Errors[kind], kind)
	}
	if r.BytesSent == 0 {
		return table.Flush()
	}
	fmt.Fprint(table, "\nLatency, ms\tp50\tp90\tp99\tp99.9\tmax\tsamples\n")
	row := func(name string, p traffic.Percentiles) {
		if p.Samples > 0 {
			fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.2f\t%.2f\t%.2f\t%d\n", name, p.P50, p.P90, p.P99, p.P999, p.Max, p.Samples)
		}
	}
	row("dial and handshakes", r.Latency.Dial)
	row("heartbeat round trip", r.Latency.Heartbeat)
	row("stream round trip", r.Latency.Stream)
	return table.Flush()
}
