// Package tunnelrows holds the workloads with which `bench compare` sets the
// QUIC tunnel beside passthrough, on a clean path and with delay and loss.
package tunnelrows

import (
	"context"
	"fmt"
	"time"
)

// Options holds the paths of the programs.
type Options struct {
	Meshgate string
	// Receptor may be empty, which leaves out the real job.
	Receptor string
}

// Figure is one row of the table.
type Figure struct {
	Name           string
	HigherIsBetter bool
	// Target bounds the ratio to passthrough, unless it is zero.
	Target float64
}

// Workload is one kind of traffic on one path.
type Workload struct {
	Name    string
	Figures []Figure
	// MaxRounds caps a slow workload, unless it is zero.
	MaxRounds int

	// path is nil for plain loopback.
	path    *impairment
	measure func(ctx context.Context, via way) ([]float64, error)
}

// Workloads returns those that this machine can run, and notes for the table.
// A measurement takes length on loopback, and several times that on the distant path.
func (s *Stage) Workloads(length time.Duration) (workloads []Workload, notes []string) {
	workloads = []Workload{
		{Name: "tunnel-bulk", MaxRounds: 5, measure: s.upload(length), Figures: []Figure{
			{Name: "Loopback, one upload: Mbit/s", HigherIsBetter: true},
			{Name: "Loopback, one upload: CPU s per GB"},
		}},
		{Name: "tunnel-ping", MaxRounds: 5, measure: roundTrips(length), Figures: []Figure{{Name: "Loopback, 256-byte round trip, mean: ms"}}},
	}
	notes = []string{"Every process shares all cores. The tunnel's CPU is that of the gateway and the site together."}
	if s.mesh != nil {
		workloads = append(workloads, Workload{Name: "tunnel-job", MaxRounds: 5, measure: s.job,
			Figures: []Figure{{Name: "Loopback, a real Receptor job of 20 MiB: s", Target: 1.25}}})
	} else {
		notes = append(notes, "The real job is left out: receptor is not on PATH.")
	}

	distant := impairment{delay: 25 * time.Millisecond, bitsPerSecond: 100e6}
	lossy := distant
	lossy.loss = 0.02
	device, err := openTUN()
	if err != nil {
		return workloads, append(notes, fmt.Sprintf("Delay and loss are left out: %v.", err))
	}
	device.Close()
	workloads = append(workloads,
		Workload{Name: "tunnel-delay", MaxRounds: 3, path: &distant, measure: s.upload(6 * length),
			Figures: []Figure{{Name: "Distant, one upload: Mbit/s", HigherIsBetter: true}}},
		Workload{Name: "tunnel-loss", MaxRounds: 3, path: &lossy, measure: s.upload(10 * length),
			Figures: []Figure{{Name: "Distant with 2% loss, one upload: Mbit/s", HigherIsBetter: true}}},
		Workload{Name: "tunnel-loss-ping", MaxRounds: 3, path: &lossy, measure: roundTrips(8 * length),
			Figures: []Figure{{Name: "Distant with 2% loss, 256-byte round trip, mean: ms"}}},
	)
	return workloads, append(notes, "The distant path is a TUN device that treats TCP and UDP packets alike: "+
		"100 Mbit/s, a round trip of 50 ms, and any loss at random in both directions. Uploads include slow start.")
}
