package compare

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/meshgate/meshgate/bench/internal/rig"
	"github.com/meshgate/meshgate/bench/internal/tunnelrows"
)

const (
	viaPassthrough = "Passthrough"
	viaTunnel      = "Tunnel"
)

func tunnelSuite(l *lab) (table, error) {
	if !rig.Isolated() {
		fmt.Fprintln(os.Stderr, "tunnel: left out, since it needs a network namespace of its own")
		return table{}, nil
	}
	// The tunnel has two ends and a job three nodes, so no process gets a core to itself.
	if err := l.confine(l.cores); err != nil {
		return table{}, err
	}
	receptor, _ := exec.LookPath("receptor") // The notes say so if it is missing.
	stage, err := tunnelrows.Start(l.ctx, tunnelrows.Options{Meshgate: l.binary, Receptor: receptor})
	if err != nil {
		return table{}, err
	}
	defer stage.Close()

	// The stage runs the processes; the instances only tell the two ways apart.
	direct, tunnelled := &instance{}, &instance{}
	entrants := []entrant{
		{product: viaPassthrough, start: func() (*instance, error) { return direct, nil }},
		{product: viaTunnel, start: func() (*instance, error) { return tunnelled, nil }},
	}
	workloads, notes := stage.Workloads(l.time)
	var experiments []experiment
	for _, w := range workloads {
		e := experiment{name: w.Name, entrants: entrants, maxRounds: w.MaxRounds}
		for _, f := range w.Figures {
			e.figures = append(e.figures, figure(f))
		}
		e.measure = func(in *instance) ([]float64, error) {
			values, err := stage.Measure(l.ctx, w, in == tunnelled)
			return values[:min(len(values), len(w.Figures))], err
		}
		experiments = append(experiments, e)
	}
	made, err := l.tabulate("Tunnel", []string{viaPassthrough, viaTunnel}, experiments...)
	made.Notes = notes
	return made, err
}
