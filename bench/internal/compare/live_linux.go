package compare

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/meshgate/meshgate/bench/internal/recording"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
)

const (
	jobSize   = 20 << 20
	meshNodes = 75
	// updatePeriod is Receptor's, so a round holds one update of every node.
	updatePeriod = 10 * time.Second
)

// liveBench puts the entrants in front of a real hop.
type liveBench struct {
	field
	receptor string
	mesh     *mesh.Mesh
}

func newLiveBench(l *lab, receptor string) *liveBench {
	return &liveBench{field: field{lab: l, serverName: "localhost"}, receptor: receptor}
}

func (b *liveBench) entrants() []entrant {
	return []entrant{b.nginx("16k"), b.haproxy(haproxyTuning{}), b.meshgate()}
}

func (b *liveBench) setUp() (tearDown func(), err error) {
	if b.mesh, err = mesh.Start(mesh.Options{Receptor: b.receptor}); err != nil {
		return nil, err
	}
	b.backend = netip.MustParseAddrPort(b.mesh.HopAddr(mesh.WSS))
	return b.mesh.Close, nil
}

// join starts a node that dials through a proxy.
func (b *liveBench) join(in *instance) (*mesh.Node, error) {
	if err := b.ctx.Err(); err != nil {
		return nil, err
	}
	return b.mesh.StartNode(mesh.NodeOptions{ID: fmt.Sprint("exec-", len(b.mesh.Nodes)), Peer: fmt.Sprint("wss://localhost:", in.addr.Port())})
}

// liveJob shows what batching does to a real job.
func liveJob(l *lab, receptor string) experiment {
	b, nodes := newLiveBench(l, receptor), map[*instance]*mesh.Node{}
	return experiment{
		name: "job", entrants: b.entrants(), placement: pinnedProxy, setUp: b.setUp,
		figures: []figure{{"A live job that echoes 20 MiB: s", false, 1}, {"A live job that echoes 20 MiB: proxy CPU ms", false, 0.9}},
		measure: func(in *instance) (_ []float64, err error) {
			if nodes[in] == nil {
				if nodes[in], err = b.join(in); err == nil {
					err = b.mesh.WaitPing(nodes[in].ID)
				}
				if err != nil {
					return nil, err
				}
			}
			cpu, began := in.cpu(), time.Now()
			err = b.mesh.RunJob(nodes[in], jobSize)
			return []float64{time.Since(began).Seconds(), (in.cpu() - cpu).Seconds() * 1e3}, err
		},
	}
}

// idleMesh deals one mesh's nodes out among the proxies, which so carry the
// same bursts at the same time. More builds would leave each fewer links, and
// so change the workload.
func idleMesh(l *lab, receptor string) experiment {
	b := newLiveBench(l, receptor)
	var links []int
	return experiment{
		name: "mesh", entrants: b.entrants(), placement: unpinned, setUp: b.setUp, lastBuilds: true,
		figures: []figure{{fmt.Sprintf("A live idle mesh of %d nodes: CPU µs a second for each link", meshNodes), false, 1}},
		measureAll: func(proxies []*instance) (_ [][]float64, err error) {
			if links == nil {
				if links, err = b.populate(proxies); err != nil {
					return nil, err
				}
			}
			return b.watchIdle(proxies, links)
		},
	}
}

// populate returns how many links each proxy has.
func (b *liveBench) populate(proxies []*instance) ([]int, error) {
	links := make([]int, len(proxies))
	var nodes []*mesh.Node
	for i := range meshNodes {
		node, err := b.join(proxies[i%len(proxies)])
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
		links[i%len(proxies)]++
	}
	for _, node := range nodes {
		if err := b.mesh.WaitPing(node.ID); err != nil {
			return nil, err
		}
	}
	return links, b.sleep(recording.SettleTime)
}

func (b *liveBench) watchIdle(proxies []*instance, links []int) (values [][]float64, err error) {
	joins := b.mesh.Hop.Links()
	var before []time.Duration
	for _, in := range proxies {
		before = append(before, in.cpu())
	}
	if err := b.sleep(updatePeriod); err != nil {
		return nil, err
	}
	for i, in := range proxies {
		if in.process.Exited() {
			return nil, fmt.Errorf("%s has exited", in.build.column)
		}
		values = append(values, []float64{(in.cpu() - before[i]).Seconds() * 1e6 / updatePeriod.Seconds() / float64(links[i])})
	}
	if b.mesh.Hop.Links() != joins {
		return nil, errors.New("a node lost its link, so the mesh was not idle")
	}
	return values, nil
}

func (b *liveBench) sleep(length time.Duration) error {
	select {
	case <-b.ctx.Done():
	case <-time.After(length):
	}
	return b.ctx.Err()
}
