package compare

import (
	"fmt"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/generator"
	"github.com/meshgate/meshgate/bench/internal/recording"
)

const (
	replayedNodes = 1000
	// idleWarmUp lets a proxy see what kind of links it has.
	idleWarmUp = 500 * time.Millisecond
)

func (b passthroughBench) replays() ([]experiment, error) {
	idle, err := recording.Idle()
	if err != nil {
		return nil, err
	}
	shape, err := idle.IdleShape()
	if err != nil {
		return nil, err
	}
	job, err := recording.Job()
	if err != nil {
		return nil, err
	}
	entrants := b.settled(b.nginx("16k"), b.haproxy(haproxyTuning{}), b.traefik(), b.meshgate())
	return []experiment{{
		// Without a proxy, the delays are those of the generator itself.
		name: "replay-idle", entrants: append(b.settled(b.direct()), entrants...),
		figures: []figure{
			{"Idle traffic of 1,000 nodes, replayed: CPU µs a message", false, 0.5},
			{"Its delay, p99: ms", false, 0},
			{"Its delay, worst: ms", false, 0},
			{"Its messages a second, as played", true, 0},
		},
		measure: b.replayed(
			generator.Replay{Links: replayedNodes, Schedule: shape.Schedule(replayedNodes, idleWarmUp+max(b.time, idleWarmUp)), WarmUp: idleWarmUp},
			cpuPerMessage, delay(0.99), delay(1), messagesPerSecond),
	}, {
		name: "replay-job", entrants: entrants,
		figures: []figure{
			{fmt.Sprintf("A job that echoes %d MiB, replayed: CPU µs a record", recording.JobSize>>20), false, 0.5},
			{"Its added delay, median: ms", false, 0},
			{"Its added delay, p99: ms", false, 0},
		},
		measure: b.replayed(generator.Replay{Links: 1, Schedule: slices.Values(job)}, cpuPerMessage, delay(0.5), delay(0.99)),
	}}, nil
}

func (b passthroughBench) replayed(replay generator.Replay, readings ...reading) func(*instance) ([]float64, error) {
	return b.measuring(func(run generator.Run) (generator.Result, error) { return b.traffic.Replay(run, replay) }, readings...)
}

func cpuPerMessage(r generator.Result) float64 { return cpuSeconds(r) / float64(len(r.Delays)) * 1e6 }

func messagesPerSecond(r generator.Result) float64 {
	return float64(len(r.Delays)) / r.Elapsed.Seconds()
}

func delay(share float64) reading {
	return func(r generator.Result) float64 { return quantile(r.Delays, share).Seconds() * 1e3 }
}
