package compare

import (
	"os/exec"
	"slices"
)

// realSuite is what a mesh really sends.
func realSuite(l *lab) (table, error) {
	b, err := newPassthroughBench(l)
	if err != nil {
		return table{}, err
	}
	defer b.traffic.Close()
	experiments, err := b.replays()
	if err != nil {
		return table{}, err
	}
	if receptor, err := exec.LookPath("receptor"); err == nil {
		experiments = slices.Concat([]experiment{idleMesh(l, receptor)}, experiments, []experiment{liveJob(l, receptor)})
	} else {
		l.leaveOut("mesh and job", "receptor is not on PATH")
	}
	return l.tabulate("Real traffic", []string{noProxy, nginx, haproxy, traefik, meshgate}, experiments...)
}
