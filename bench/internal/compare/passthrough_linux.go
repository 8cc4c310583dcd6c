package compare

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
)

const (
	recordSize    = 1300
	heartbeatSize = 190
	pingSize      = 256
	// settleTime lets a proxy finish starting up, or tidy up, before a reading.
	settleTime = time.Second
)

// passthroughBench joins the generator to the entrants.
type passthroughBench struct {
	*field
	traffic *generator.Generator
}

// newPassthroughBench returns a bench whose traffic must be closed.
func newPassthroughBench(l *lab) (passthroughBench, error) {
	traffic, err := generator.New()
	if err != nil {
		return passthroughBench{}, err
	}
	return passthroughBench{&field{l, generator.ServerName, traffic.Backend}, traffic}, nil
}

func passthroughSuite(l *lab) (table, error) {
	b, err := newPassthroughBench(l)
	if err != nil {
		return table{}, err
	}
	defer b.traffic.Close()

	plain := b.settled(b.nginx("16k"), b.haproxy(haproxyTuning{}), b.traefik(), b.meshgate())
	small := append(b.settled(b.direct()), plain...)
	bulk := slices.Concat(small, b.settled(b.nginx("1m"),
		b.haproxy(haproxyTuning{splice: true}), b.haproxy(haproxyTuning{splice: true, largePipes: true})))
	latency := slices.Concat(bulk, b.settled(
		b.haproxy(haproxyTuning{lowLatency: true}), b.haproxy(haproxyTuning{splice: true, lowLatency: true})))

	experiments := []experiment{
		{
			name: "bulk", entrants: bulk,
			figures: []figure{{"Bulk, 8 streams: Gbit/s", true, 1}, {"Bulk, 8 streams: CPU s per GB", false, 1.05}},
			measure: b.mixed(generator.Mix{Streams: 8, WriteSize: 1 << 20}, gigabitsPerSecond, cpuPerGigabyte),
		},
		{
			name: "bulk-16k", entrants: bulk,
			figures: []figure{{"Bulk in 16 KiB writes: CPU s per GB", false, 0}},
			measure: b.mixed(generator.Mix{Streams: 8, WriteSize: 16 << 10}, cpuPerGigabyte),
		},
		{
			name: "records", entrants: plain,
			figures: []figure{{"1,300-byte records at 20,000/s: CPU µs each", false, 0.5}},
			measure: b.records(generator.Stream{RecordSize: recordSize, PerSecond: 20_000}, cpuPerRecord(recordSize)),
		},
		{
			name: "heartbeats", entrants: plain,
			figures: []figure{{"Heartbeats at 200/s: CPU µs each", false, 1}},
			measure: b.records(generator.Stream{RecordSize: heartbeatSize, PerSecond: 200}, cpuPerRecord(heartbeatSize)),
		},
		{
			name: "window", entrants: small,
			figures: []figure{{"1,300-byte records, at most 41 KB in flight: Gbit/s", true, 0.9}},
			measure: b.records(generator.Stream{RecordSize: recordSize, Window: 41_600}, gigabitsPerSecond),
		},
		{
			name: "ping-pong", entrants: plain,
			figures: []figure{{"256-byte ping-pong, 64 connections: CPU µs each", false, 1.05}},
			measure: b.mixed(generator.Mix{Pingers: 64, PingSize: pingSize}, cpuPerRoundTrip),
		},
		{
			name: "ping", entrants: small,
			figures: []figure{{"Ping alone, median: µs", false, 0}, {"Ping alone, p99: µs", false, 0}},
			measure: b.mixed(generator.Mix{Pingers: 1, PingSize: pingSize}, roundTrip(0.5), roundTrip(0.99)),
		},
		{
			name: "latency", entrants: latency,
			figures: []figure{{"Ping p99 beside a bulk stream of 64 KiB writes: µs", false, 0.7}, {"That stream, beside the pings: Gbit/s", true, 0.95}},
			measure: b.mixed(generator.Mix{Streams: 1, WriteSize: 64 << 10, Pingers: 1, PingSize: pingSize}, roundTrip(0.99), gigabitsPerSecond),
		},
		{
			name: "latency-256k", entrants: latency,
			figures: []figure{{"Ping p99 beside a bulk stream of 256 KiB writes: µs", false, 0.7}},
			measure: b.mixed(generator.Mix{Streams: 1, WriteSize: 256 << 10, Pingers: 1, PingSize: pingSize}, roundTrip(0.99)),
		},
		{
			name: "connect", entrants: small,
			figures: []figure{{"New connections a second", true, 1}},
			measure: b.measuring(func(run generator.Run) (generator.Result, error) { return b.traffic.Churn(run, 32) }, connectionsPerSecond),
		},
		{
			name: "idle", entrants: plain, fresh: true,
			figures: []figure{
				{number(float64(l.idle)) + " idle connections: resident bytes each", false, 0.5},
				{number(float64(l.idle)) + " idle connections: descriptors each", false, 1},
			},
			measure: b.idleCost,
		},
	}
	return l.tabulate("Passthrough", []string{noProxy, nginx, haproxy, traefik, meshgate}, append(experiments, b.distant(plain)...)...)
}

// settled makes entrants wait until they really route, which Traefik does only
// some time after it listens.
func (b passthroughBench) settled(entrants ...entrant) []entrant {
	for i, en := range entrants {
		entrants[i].start = func(program build) (*instance, error) {
			in, err := en.start(program)
			if err != nil {
				return nil, err
			}
			if en.product == traefik {
				time.Sleep(settleTime)
			}
			defer b.traffic.Reset()
			if _, err := b.traffic.Open(in.addr, 1); err == nil {
				return in, nil
			}
			if _, err := b.traffic.Open(in.addr, 1); err != nil {
				in.stop()
				return nil, fmt.Errorf("it does not route: %w", err)
			}
			return in, nil
		}
	}
	return entrants
}

// reading turns a result into one figure's value.
type reading func(generator.Result) float64

func (b passthroughBench) measuring(workload func(generator.Run) (generator.Result, error), readings ...reading) func(*instance) ([]float64, error) {
	return func(in *instance) (values []float64, err error) {
		result, err := workload(generator.Run{Proxy: in.addr, Time: b.time, CPU: in.cpu})
		if err != nil {
			return nil, err
		}
		for _, read := range readings {
			values = append(values, read(result))
		}
		return values, nil
	}
}

func (b passthroughBench) mixed(mix generator.Mix, readings ...reading) func(*instance) ([]float64, error) {
	return b.measuring(func(run generator.Run) (generator.Result, error) { return b.traffic.Mixed(run, mix) }, readings...)
}

func (b passthroughBench) records(stream generator.Stream, readings ...reading) func(*instance) ([]float64, error) {
	return b.measuring(func(run generator.Run) (generator.Result, error) { return b.traffic.Records(run, stream) }, readings...)
}

func (b passthroughBench) idleCost(in *instance) ([]float64, error) {
	defer b.traffic.Reset()
	before, err := in.usage()
	if err == nil {
		_, err = b.traffic.Open(in.addr, b.idle)
	}
	if err != nil {
		return nil, err
	}
	time.Sleep(settleTime)
	after, err := in.usage()
	count := float64(b.idle)
	// A stray descriptor of the process's own is no connection's cost.
	descriptors := math.Round(100*float64(after.Descriptors-before.Descriptors)/count) / 100
	return []float64{float64(after.Resident-before.Resident) / count, descriptors}, err
}

func gigabitsPerSecond(r generator.Result) float64 {
	return 8 * float64(r.Bytes) / float64(r.Elapsed.Nanoseconds())
}

func connectionsPerSecond(r generator.Result) float64 {
	return float64(r.Connections) / r.Elapsed.Seconds()
}

func cpuPerGigabyte(r generator.Result) float64 { return cpuSeconds(r) / float64(r.Bytes) * 1e9 }

func cpuPerRecord(size int) reading {
	return func(r generator.Result) float64 { return cpuSeconds(r) / float64(r.Bytes/size) * 1e6 }
}

func cpuPerRoundTrip(r generator.Result) float64 {
	return cpuSeconds(r) / float64(len(r.RoundTrips)) * 1e6
}

// cpuSeconds is NaN when there is no proxy.
func cpuSeconds(r generator.Result) float64 {
	if r.CPU == 0 {
		return math.NaN()
	}
	return r.CPU.Seconds()
}

func roundTrip(share float64) reading {
	return func(r generator.Result) float64 {
		if len(r.RoundTrips) == 0 {
			return r.Elapsed.Seconds() * 1e6 // The one ping took at least this long.
		}
		return quantile(r.RoundTrips, share).Seconds() * 1e6
	}
}
