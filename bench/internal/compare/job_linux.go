package compare

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/meshgate/meshgate/internal/testkit/mesh"
)

const jobSize = 20 << 20

// jobSuite shows what batching does to real Receptor traffic.
func jobSuite(l *lab) (table, error) {
	receptor, err := exec.LookPath("receptor")
	if err != nil {
		fmt.Fprintln(os.Stderr, "job: left out, since receptor is not on PATH")
		return table{}, nil
	}
	if err := l.confine(l.cores); err != nil { // Three nodes need more than one core.
		return table{}, err
	}
	m, err := mesh.Start(mesh.Options{Receptor: receptor})
	if err != nil {
		return table{}, err
	}
	defer m.Close()

	f, nodes := field{l, "localhost", netip.MustParseAddrPort(m.HopAddr(mesh.WSS))}, map[*instance]*mesh.Node{}
	return l.tabulate("Real Receptor", []string{nginx, meshgate}, experiment{
		name:     "job",
		entrants: []entrant{f.nginx("16k"), f.meshgate()},
		figures:  []figure{{"A job that echoes 20 MiB: s", false, 1}, {"A job that echoes 20 MiB: proxy CPU ms", false, 0.9}},
		measure: func(in *instance) (_ []float64, err error) {
			if nodes[in] == nil {
				id := fmt.Sprint("exec-", len(nodes))
				if nodes[in], err = m.StartNode(mesh.NodeOptions{ID: id, Peer: fmt.Sprint("wss://localhost:", in.addr.Port())}); err == nil {
					err = m.WaitPing(id)
				}
				if err != nil {
					return nil, err
				}
			}
			cpu, began := in.cpu(), time.Now()
			err = m.RunJob(nodes[in], jobSize)
			return []float64{time.Since(began).Seconds(), (in.cpu() - cpu).Seconds() * 1e3}, err
		},
	})
}
