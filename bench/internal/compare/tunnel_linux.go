package compare

import (
	"os/exec"

	"github.com/meshgate/meshgate/bench/internal/carriers"
	"github.com/meshgate/meshgate/bench/internal/rig"
)

func tunnelSuite(l *lab) (table, error) {
	if !rig.Isolated() {
		l.leaveOut("tunnel", "it needs a network namespace of its own")
		return table{}, nil
	}
	receptor, _ := exec.LookPath("receptor") // The notes say so if it is missing.
	workloads, notes := carriers.Workloads(l.time, receptor != "")
	var experiments []experiment
	for _, w := range workloads {
		experiments = append(experiments, tunnelExperiment(l, w, receptor))
	}
	made, err := l.tabulate("Tunnel", []string{string(carriers.Passthrough), string(carriers.QUIC), string(carriers.TLS)}, experiments...)
	made.Notes = notes
	return made, err
}

func tunnelExperiment(l *lab, w carriers.Workload, receptor string) experiment {
	options := carriers.Options{Meshgate: l.binary}
	if w.NeedsMesh {
		options.Receptor = receptor
	}
	// The stage runs the processes; the instances only tell the ways apart.
	var stage *carriers.Stage
	ways := map[*instance]carriers.Way{}
	e := experiment{
		// The tunnel has two ends and a job three nodes, so no process gets a core to itself.
		name: w.Name, placement: unpinned,
		setUp: func() (_ func(), err error) {
			stage, err = carriers.Start(l.ctx, options)
			return stage.Close, err
		},
		measure: func(in *instance) ([]float64, error) {
			values, err := stage.Measure(l.ctx, w, ways[in])
			return values[:min(len(values), len(w.Figures))], err
		},
	}
	for _, way := range w.Ways {
		in := &instance{}
		ways[in] = way
		e.entrants = append(e.entrants, entrant{product: string(way), start: func(build) (*instance, error) { return in, nil }})
	}
	for _, f := range w.Figures {
		e.figures = append(e.figures, figure(f))
	}
	return e
}
