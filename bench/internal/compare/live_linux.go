package compare

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/meshgate/meshgate/bench/internal/recording"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
)

const (
	jobSize   = 4 << 20
	meshNodes = 75
	// watchTime is half of Receptor's period. Every proxy carries the same updates, so a round need not hold all.
	watchTime = 5 * time.Second
)

// live is a field in front of a real hop.
type live struct {
	field
	*mesh.Mesh
}

// startLive returns a mesh that must be closed.
func startLive(t *trial, options mesh.Options) (live, error) {
	options.Receptor = t.builds[receptor].path
	if options.Receptor == "" {
		return live{}, cannotRun("receptor is not on PATH")
	}
	m, err := mesh.Start(options)
	if err != nil {
		return live{}, err
	}
	return live{field{trial: t, serverName: "localhost", backend: netip.MustParseAddrPort(m.HopAddr(mesh.WSS)), ca: m.CA}, m}, nil
}

// join starts a node that dials through each proxy, and returns once all answer.
func (l live) join(proxies ...*instance) (nodes []*mesh.Node, err error) {
	for _, in := range proxies {
		peer := fmt.Sprint("wss://", in.addr)
		if in.addr.Addr().IsLoopback() {
			peer = fmt.Sprint("wss://localhost:", in.addr.Port())
		}
		node, err := l.StartNode(mesh.NodeOptions{ID: fmt.Sprint("exec-", len(l.Nodes)), Peer: peer})
		if err = errors.Join(err, l.ctx.Err()); err != nil {
			return nil, err
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		if err := l.WaitPing(node.ID); err != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// joinEach starts the entrants, and a node behind each.
func (l live) joinEach(entrants []entrant) (map[*instance]*mesh.Node, error) {
	proxies, err := l.startAll(entrants)
	if err != nil {
		return nil, err
	}
	nodes, err := l.join(proxies...)
	behind := map[*instance]*mesh.Node{}
	for i, node := range nodes {
		behind[proxies[i]] = node
	}
	return behind, err
}

// liveJob shows what batching does to a real job. It goes straight to the node,
// since a control node's polls would add two seconds in which all proxies are alike.
func liveJob(t *trial) error {
	l, err := startLive(t, mesh.Options{})
	if err != nil {
		return err
	}
	defer l.Close()
	entrants := append(l.plain(), l.nginxRelay(nginxRelay, "64k"), l.relay(relay), l.tunnel(overTLS, "tls"), l.tunnel(overQUIC, "quic"))
	nodes, err := l.joinEach(entrants)
	if err != nil {
		return err
	}
	return t.inTurns(entrants, func(in *instance) ([]float64, error) {
		cpu, began := in.cpu(), time.Now()
		job, err := l.StartJob(nodes[in])
		if err == nil {
			err = errors.Join(job.Send(jobSize), job.Finish())
		}
		return []float64{time.Since(began).Seconds(), (in.cpu() - cpu).Seconds() * 1e3}, err
	})
}

// idleMesh deals one mesh's nodes out among the proxies, which so carry the same bursts at the same time.
func idleMesh(t *trial) error {
	l, err := startLive(t, mesh.Options{})
	if err != nil {
		return err
	}
	defer l.Close()
	proxies, err := t.startAll(l.plain())
	if err != nil {
		return err
	}
	linksEach := meshNodes / len(proxies)
	if _, err := l.join(slices.Repeat(proxies, linksEach)...); err != nil {
		return err
	}
	if err := t.sleep(recording.SettleTime); err != nil {
		return err
	}
	joins := l.Hop.Links()
	return t.repeat(func(r round) error {
		before := map[string]time.Duration{}
		for name, in := range t.running {
			before[name] = in.cpu()
		}
		err := t.sleep(watchTime)
		for name, in := range t.running {
			r[name] = []float64{micros(in.cpu()-before[name]) / watchTime.Seconds() / float64(linksEach)}
			if in.process.Exited() || l.Hop.Links() != joins {
				return errors.New("a node lost its link, so the mesh was not idle")
			}
		}
		return err
	})
}
