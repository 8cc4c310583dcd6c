// Package carriers holds the workloads with which `bench compare` sets the
// tunnel's carriers beside passthrough, on a clean path and with delay and loss.
package carriers

import (
	"context"
	"fmt"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/mirror"
)

// Options holds the paths of the programs.
type Options struct {
	Meshgate string
	// Receptor is empty unless the stage is to have a mesh.
	Receptor string
}

// Figure is one row of the table.
type Figure struct {
	Name           string
	HigherIsBetter bool
	// Target bounds the ratio of the last way to the first, unless it is zero.
	Target float64
}

// Way is how a peer gets in.
type Way string

// The ways in.
const (
	Passthrough Way = "Passthrough"
	QUIC        Way = "QUIC"
	TLS         Way = "TLS"
)

// Workload is one kind of traffic on one path.
type Workload struct {
	Name      string
	Figures   []Figure
	Ways      []Way
	NeedsMesh bool

	// path is nil for plain loopback.
	path    *mirror.Path
	measure measurement
}

type measurement func(context.Context, *Stage, entrance) ([]float64, error)

// Workloads returns those that this machine can run, and notes for the table.
// A measurement takes length on loopback, and several times that on the distant path.
func Workloads(length time.Duration, haveReceptor bool) (workloads []Workload, notes []string) {
	quic := []Way{Passthrough, QUIC}
	workloads = []Workload{
		{Name: "tunnel-bulk", Ways: quic, measure: upload(length), Figures: []Figure{
			{Name: "Loopback, one upload: Mbit/s", HigherIsBetter: true},
			{Name: "Loopback, one upload: CPU s per GB"},
		}},
		{Name: "tls-bulk", Ways: []Way{QUIC, TLS}, measure: upload(length), Figures: []Figure{
			{Name: "Loopback, one upload over TLS: Mbit/s", HigherIsBetter: true, Target: 3},
			{Name: "Loopback, one upload over TLS: CPU s per GB"},
		}},
		{Name: "tunnel-ping", Ways: quic, measure: roundTrips(length), Figures: []Figure{{Name: "Loopback, 256-byte round trip, mean: ms"}}},
	}
	notes = []string{"Every process shares all cores. The tunnel's CPU is that of the gateway and the site together."}
	if haveReceptor {
		workloads = append(workloads,
			Workload{Name: "tunnel-job", Ways: quic, NeedsMesh: true, measure: job,
				Figures: []Figure{{Name: "Loopback, a real Receptor job of 20 MiB: s", Target: 1.25}}},
			Workload{Name: "tls-job", Ways: []Way{Passthrough, TLS}, NeedsMesh: true, measure: job,
				Figures: []Figure{{Name: "Loopback, that job over TLS: s", Target: 1.1}}},
		)
	} else {
		notes = append(notes, "The real job is left out: receptor is not on PATH.")
	}

	if err := mirror.Available(); err != nil {
		return workloads, append(notes, fmt.Sprintf("Delay and loss are left out: %v.", err))
	}
	distant := mirror.Path{Delay: 25 * time.Millisecond, BitsPerSecond: 100e6, MTU: 1500}
	lossy := distant
	lossy.Loss = 0.02
	workloads = append(workloads,
		Workload{Name: "tunnel-delay", Ways: quic, path: &distant, measure: upload(6 * length),
			Figures: []Figure{{Name: "Distant, one upload: Mbit/s", HigherIsBetter: true}}},
		Workload{Name: "tunnel-loss", Ways: quic, path: &lossy, measure: upload(8 * length),
			Figures: []Figure{{Name: "Distant with 2% loss, one upload: Mbit/s", HigherIsBetter: true}}},
		Workload{Name: "tunnel-loss-ping", Ways: quic, path: &lossy, measure: roundTrips(6 * length),
			Figures: []Figure{{Name: "Distant with 2% loss, 256-byte round trip, mean: ms"}}},
	)
	return workloads, append(notes, "The distant path is a TUN device that treats TCP and UDP packets alike: "+
		"100 Mbit/s, a round trip of 50 ms, and any loss at random in both directions. Uploads include slow start.")
}
