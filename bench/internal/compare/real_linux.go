package compare

import "github.com/meshgate/meshgate/bench/internal/generator"

// realSuite is what a mesh really sends.
func realSuite(l *lab) (table, error) {
	traffic, err := generator.New()
	if err != nil {
		return table{}, err
	}
	defer traffic.Close()
	replays, err := passthroughBench{field{l, generator.ServerName, traffic.Backend}, traffic}.replays()
	if err != nil {
		return table{}, err
	}
	return l.tabulate("Real traffic", []string{noProxy, nginx, haproxy, traefik, meshgate}, replays...)
}
