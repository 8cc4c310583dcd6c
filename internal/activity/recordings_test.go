package activity

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/meshgate/meshgate/internal/testkit/must"
)

// ticksPerSample is the number of a recording's steps in an Interval. See TestRecord.
const ticksPerSample = 10

type step struct {
	Bytes
	sending bool
}

type replayed struct {
	Meter
	name     string
	steps    []step
	moved    Bytes
	verdicts []string
}

func (r *replayed) Moved() Bytes { return r.moved }

func load(t *testing.T, path string) (links []*replayed) {
	file := must.Get(os.Open(path))
	defer file.Close()
	lines := bufio.NewScanner(must.Get(gzip.NewReader(file)))
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		l := &replayed{name: fields[0]}
		for _, field := range fields[1:] {
			s := step{sending: strings.HasSuffix(field, "!")}
			must.Get(fmt.Sscanf(field, "%d/%d", &s.Up, &s.Down))
			l.steps = append(l.steps, s)
		}
		links = append(links, l)
	}
	must.Succeed(t, lines.Err())
	return links
}

// play judges the links of one hop at every step. Phase is the step of the first sample.
func play(links []*replayed, phase int) {
	var witnesses Witnesses
	for _, l := range links {
		l.Meter, l.moved, l.verdicts = Meter{}, Bytes{}, nil
	}
	for i := range links[0].steps {
		for _, l := range links {
			l.moved.Up += l.steps[i].Up
			l.moved.Down += l.steps[i].Down
		}
		if i%ticksPerSample == phase {
			var next Witnesses
			for _, l := range links {
				l.Sample(l.moved, witnesses.Updates(l))
				next = next.With(l, &l.Meter)
			}
			witnesses = next
		}
		for _, l := range links {
			l.verdicts = append(l.verdicts, l.Activity(l.moved, witnesses.Updates(l)))
		}
	}
}

// exposed counts the steps at which a cut would have failed a job, and those of
// them that were not judged a transfer. A job is exposed once the node has
// answered its handshake, and the control node has gone on: until then it is retried.
func (r *replayed) exposed() (steps int, missed []int) {
	var answered, continued uint64
	for i, s := range r.steps {
		if !s.sending {
			answered, continued = 0, 0
			continue
		}
		if answered >= 2800 {
			continued += s.Down
		}
		answered += s.Up
		if continued < 2800 {
			continue
		}
		if steps++; r.verdicts[i] != Transfer {
			missed = append(missed, i)
		}
	}
	return steps, missed
}

// share is the part of the time, once the long jobs have begun, with a verdict.
func (r *replayed) share(verdict string) float64 {
	steady := r.verdicts[720:1470]
	return float64(strings.Count(strings.Join(steady, " "), verdict)) / float64(len(steady))
}

// inStep gives links of small meshes the updates of 100 nodes that started together. It
// is added afterwards, as so many nodes on one machine stall each other in every burst.
func inStep(links []*replayed, updates []step) []*replayed {
	for _, l := range links {
		for i := range l.steps {
			l.steps[i].Down += updates[i].Down
		}
	}
	return links
}

func TestRecordingsOfRealJobs(t *testing.T) {
	const small, large, idleInStep = "testdata/3-nodes.txt.gz", "testdata/100-nodes.txt.gz", "testdata/idle-in-step.txt.gz"
	for _, l := range load(t, small) { // Each had a mesh of its own.
		judge(t, "3 nodes", []*replayed{l})
	}
	judge(t, "100 nodes", load(t, large))
	judge(t, "100 nodes in step", inStep(load(t, small), load(t, idleInStep)[0].steps))
}

// A job takes several connections, each like an opening. They must not hide the next job's.
func TestRecordingsOfJobsThatOverlap(t *testing.T) {
	for _, l := range load(t, "testdata/overlapping.txt.gz") {
		judge(t, "no witnesses", []*replayed{l})
	}
}

// An upgrade may come just after a health check, which counts as a transfer.
func TestRunningJobsDoNotKeepAResumedLinkTransferring(t *testing.T) {
	for _, l := range load(t, "testdata/3-nodes.txt.gz") {
		if steadyLinks[l.name] != Job {
			continue
		}
		for upgrade := 720; upgrade < 1200; upgrade += ticksPerSample {
			var m Meter
			var moved Bytes
			for i, s := range l.steps {
				moved.Up += s.Up
				moved.Down += s.Down
				if i%ticksPerSample == 0 {
					m.Sample(moved, 0)
				}
				if i == upgrade {
					m = Resume(moved, Transfer, m.Save(moved, 0))
				}
				if i >= upgrade && m.Activity(moved, 0) != Transfer {
					break
				}
				if i == upgrade+20*ticksPerSample {
					t.Errorf("%s is still a transfer 20 s after an upgrade at step %d", l.name, upgrade)
				}
			}
		}
	}
}

// steadyLinks has the activity of each recorded link that does one thing throughout.
var steadyLinks = map[string]string{"idle": Idle, "printing": Job, "heavy": Job, "ten-hosts": Job, "silent": Job, "twenty-silent": Job}

// lagging allows some steps to links that were recorded at the node's end of a narrow or
// long path. They get a burst of updates later than the others do, which hides an opening
// inside it. A gateway sends to all its links at once.
var lagging = map[string]int{"100 nodes: upload": 15, "100 nodes: upload-beside-heavy": 10, "100 nodes: small-beside-heavy": 3}

func judge(t *testing.T, mesh string, links []*replayed) {
	transfer := make([]float64, len(links))
	for phase := range ticksPerSample {
		play(links, phase)
		for i, l := range links {
			transfer[i] += l.share(Transfer) / ticksPerSample
			if want := steadyLinks[l.name]; want != "" && l.share(want) < 0.95 {
				t.Errorf("%s, phase %d: %s is %s for only %.0f%% of the time", mesh, phase, l.name, want, 100*l.share(want))
			}
			steps, missed := l.exposed()
			sendsJobs := strings.HasPrefix(l.name, "upload") || strings.HasPrefix(l.name, "mixed")
			if len(missed) > lagging[mesh+": "+l.name] || steps == 0 && sendsJobs {
				t.Errorf("%s, phase %d: %s is exposed for %d steps, and no transfer at %v", mesh, phase, l.name, steps, missed)
			}
		}
	}
	for i, l := range links {
		t.Logf("%s: %s is a transfer for %.1f%% of the time", mesh, l.name, 100*transfer[i])
	}
}
