package compare

import (
	"errors"
	"math"
	"os"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
	"github.com/meshgate/meshgate/bench/internal/recording"
	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
	"github.com/meshgate/meshgate/internal/testkit/pki"
)

const (
	recordSize    = 1300
	heartbeatSize = 190
	pingSize      = 256
	replayedNodes = 1000
	// slice is the length of a measurement. The shorter it is, the less the machine drifts within a round.
	slice = 80 * time.Millisecond
	// settleTime lets a proxy tidy up before its memory is read.
	settleTime = time.Second
)

// generated is a field whose peers and backend are the generator's.
type generated struct {
	field
	*generator.Generator
}

func generate(run func(generated) error) func(*trial) error {
	return func(t *trial) error {
		traffic, err := generator.New()
		if err != nil {
			return err
		}
		defer traffic.Close()
		return run(generated{field{trial: t, serverName: generator.ServerName, backend: traffic.Backend}, traffic})
	}
}

// reading turns a result into one figure.
type reading func(generator.Result) float64

func (g generated) compare(entrants []entrant, play func(generator.Run) (generator.Result, error), readings ...reading) error {
	return g.inTurns(entrants, func(in *instance) (values []float64, err error) {
		result, err := play(generator.Run{Proxy: in.addr, Time: slice, CPU: in.cpu})
		if err != nil {
			return nil, err
		}
		for _, read := range readings {
			values = append(values, read(result))
		}
		return values, nil
	})
}

func (g generated) mixed(entrants []entrant, mix generator.Mix, readings ...reading) error {
	return g.compare(entrants, func(run generator.Run) (generator.Result, error) { return g.Mixed(run, mix) }, readings...)
}

func (g generated) replayed(entrants []entrant, replay generator.Replay, read reading) error {
	return g.compare(entrants, func(run generator.Run) (generator.Result, error) { return g.Replay(run, replay) }, read)
}

func records(stream generator.Stream, read reading) func(*trial) error {
	return generate(func(g generated) error {
		return g.compare(g.plain(), func(run generator.Run) (generator.Result, error) { return g.Records(run, stream) }, read)
	})
}

var heartbeats = generate(func(g generated) error {
	return g.compare(g.plain(), func(run generator.Run) (generator.Result, error) {
		run.WarmUp, run.Time = 150*time.Millisecond, 200*time.Millisecond // A proxy takes some beats to see what they are.
		return g.Records(run, generator.Stream{RecordSize: heartbeatSize, PerSecond: 200})
	}, cpuPerRecord(heartbeatSize))
})

var pingPong = generate(func(g generated) error {
	return g.mixed(g.plain(), generator.Mix{Pingers: 64, PingSize: pingSize}, cpuPerMessage)
})

var latency = generate(func(g generated) error {
	mix := generator.Mix{Streams: 1, WriteSize: 64 << 10, BitsPerSecond: 2e9, Pingers: 1, PingSize: pingSize}
	return g.mixed(append(g.plain(), g.haproxy(spliced), g.haproxy(lowLatency)), mix, delay(0.99))
})

var connect = generate(func(g generated) error {
	return g.compare(g.plain(), func(run generator.Run) (generator.Result, error) { return g.Churn(run, 32) },
		func(r generator.Result) float64 { return float64(r.Connections) / r.Elapsed.Seconds() })
})

var eightStreams = generator.Mix{Streams: 8, WriteSize: 1 << 20}

// splicers leaves out the proxies that copy, which reach a fraction of the speed.
func (g generated) splicers() []entrant {
	return []entrant{g.haproxy(spliced), g.haproxy(largePipes), g.meshgate()}
}

var bulk = generate(func(g generated) error {
	return g.mixed(g.splicers(), eightStreams, gigabitsPerSecond,
		func(r generator.Result) float64 { return r.CPU.Seconds() / float64(r.Bytes) * 1e9 })
})

// bulkInQuota makes the proxy the limit, as it is in a pod. Each measurement covers whole periods of the quota.
var bulkInQuota = generate(func(g generated) (err error) {
	if g.controlGroup, err = rig.NewCPUGroup(0.25); err != nil {
		return cannotRun(err.Error())
	}
	defer func() {
		g.stopAll()
		err = errors.Join(err, os.Remove(g.controlGroup))
		g.controlGroup = ""
	}()
	return g.compare(g.splicers(), func(run generator.Run) (generator.Result, error) {
		run.WarmUp, run.Time = rig.QuotaPeriod, 2*rig.QuotaPeriod
		return g.Mixed(run, eightStreams)
	}, gigabitsPerSecond)
})

var tunnelBulk = generate(func(g generated) (err error) {
	if g.ca, err = pki.NewCA("bench"); err != nil {
		return err
	}
	return g.compare([]entrant{g.tunnel(overQUIC, "quic"), g.tunnel(overTLS, "tls")}, func(run generator.Run) (generator.Result, error) {
		run.WarmUp, run.Time = 100*time.Millisecond, 200*time.Millisecond
		return g.Transfer(run, true)
	}, gigabitsPerSecond)
})

var notMesh = generate(func(g generated) error {
	// The warm-up is long enough for a mesh's link to be gathered.
	const gap, warmUp, length = 10 * time.Millisecond, 120 * time.Millisecond, 320 * time.Millisecond
	var schedule recording.Recording
	for at := time.Duration(0); at < length; at += gap {
		schedule = append(schedule, recording.Message{At: at, Size: heartbeatSize})
	}
	return g.replayed([]entrant{g.nginx(), g.haproxy(untuned), g.meshgate("mesh: false")},
		generator.Replay{Links: 1, Schedule: slices.Values(schedule), WarmUp: warmUp}, delay(0.9))
})

var replayJob = generate(func(g generated) error {
	job, err := recording.Job()
	if err != nil {
		return err
	}
	// Most of the recording is Receptor's waits between polls, in which no proxy does anything.
	job.ShortenPauses(20 * time.Millisecond)
	return g.replayed(g.plain(), generator.Replay{Links: 1, Schedule: slices.Values(job)}, cpuPerMessage)
})

var replayIdle = generate(func(g generated) error {
	idle, err := recording.Idle()
	if err != nil {
		return err
	}
	shape, err := idle.IdleShape()
	if err != nil {
		return err
	}
	const warmUp = 250 * time.Millisecond // It lets a proxy see what kind of links it has.
	replay := generator.Replay{Links: replayedNodes, Schedule: shape.Schedule(replayedNodes, 2*warmUp), WarmUp: warmUp}
	return g.replayed(g.plain(), replay, cpuPerMessage)
})

// distantStreams has the node far from the proxy, and the hop beside it. The path holds 6 MB, more than
// Linux's default limit on a send buffer, so buffers set the speed. Jumbo frames keep the mirror from setting it.
var distantStreams = generate(func(g generated) (err error) {
	if g.path, err = openPath(mirror.Path{Delay: 25 * time.Millisecond, BitsPerSecond: 1e9, MTU: 9000}); err != nil {
		return err
	}
	defer g.path.Close()
	return g.inTurns([]entrant{g.haproxy(untuned), g.traefik(), g.meshgate()}, func(in *instance) ([]float64, error) {
		// The warm-up is long enough for the window and the buffers to grow.
		run := generator.Run{Proxy: in.addr, WarmUp: 600 * time.Millisecond, Time: 400 * time.Millisecond, CPU: in.cpu}
		up, err := g.Transfer(run, true)
		if err != nil {
			return nil, err
		}
		down, err := g.Transfer(run, false)
		return []float64{gigabitsPerSecond(up), gigabitsPerSecond(down)}, err
	})
})

func openPath(path mirror.Path) (*mirror.Mirror, error) {
	if !rig.Isolated() {
		return nil, cannotRun("it needs a network namespace of its own")
	}
	opened, err := mirror.Open(path)
	if err != nil {
		return nil, cannotRun(err.Error())
	}
	return opened, nil
}

var idleConnections = generate(func(g generated) error {
	g.fresh = true
	return g.inTurns([]entrant{g.haproxy(untuned), g.meshgate()}, func(in *instance) ([]float64, error) {
		defer g.Reset()
		return in.costOfEach(g.idle, func(count int) error {
			_, err := g.Open(in.addr, count)
			return err
		})
	})
})

// costOfEach returns the resident bytes and the descriptors of each of the links that open makes.
func (in *instance) costOfEach(count int, open func(count int) error) ([]float64, error) {
	if err := open(1); err != nil { // What only the first link sets up is no link's cost.
		return nil, err
	}
	before, err := in.usage()
	if err = errors.Join(err, open(count)); err != nil {
		return nil, err
	}
	time.Sleep(settleTime)
	after, err := in.usage()
	// Nor is a stray descriptor of the process's own.
	descriptors := math.Round(100*float64(after.Descriptors-before.Descriptors)/float64(count)) / 100
	return []float64{float64(after.Resident-before.Resident) / float64(count), descriptors}, err
}

func micros(d time.Duration) float64 { return d.Seconds() * 1e6 }

func gigabitsPerSecond(r generator.Result) float64 {
	return 8 * float64(r.Bytes) / float64(r.Elapsed.Nanoseconds())
}

func cpuPerMessage(r generator.Result) float64 { return micros(r.CPU) / float64(len(r.Delays)) }

func cpuPerRecord(size int) reading {
	return func(r generator.Result) float64 { return micros(r.CPU) / float64(r.Bytes/size) }
}

func delay(share float64) reading {
	return func(r generator.Result) float64 {
		if len(r.Delays) == 0 {
			return micros(r.Elapsed) // The one message took at least this long.
		}
		return micros(quantile(r.Delays, share))
	}
}
