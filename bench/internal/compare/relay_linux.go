package compare

import (
	"fmt"
	"time"

	"github.com/meshgate/meshgate/bench/internal/wslinks"
)

// maxIdleRelayLinks keeps the handshakes of the memory workload to some seconds.
const maxIdleRelayLinks = 1000

// relayBench sets the relay beside proxies that terminate mutual TLS on both legs.
type relayBench struct {
	*lab
	mesh *wslinks.Mesh
}

func relaySuite(l *lab) (table, error) {
	mesh, err := wslinks.Start()
	if err != nil {
		return table{}, err
	}
	defer mesh.Close()
	b := relayBench{l, mesh}
	entrants := []entrant{b.nginx("4k"), b.nginx("64k"), b.traefik(), b.meshgate()}
	stream := func(perSecond int) func(*instance) ([]float64, error) {
		return b.cpuPerMessage(1, func(links wslinks.Links) (int, error) { return links[0].Stream(l.time, perSecond) })
	}
	idle := min(l.idle, maxIdleRelayLinks)

	t, err := l.tabulate("Relay", []string{nginx, traefik, meshgate},
		experiment{
			name: "relay-paced", entrants: entrants, measure: stream(20_000),
			figures: []figure{{"1,300-byte messages at 20,000/s: CPU µs each", false, 1.2}},
		},
		experiment{
			name: "relay-stream", entrants: entrants, measure: stream(0),
			figures: []figure{{"1,300-byte messages, unpaced: CPU µs each", false, 1.2}},
		},
		experiment{
			name: "relay-ping-pong", entrants: entrants,
			figures: []figure{{"1,300-byte ping-pong, 64 connections: CPU µs a message", false, 1.2}},
			measure: b.cpuPerMessage(64, func(links wslinks.Links) (int, error) { return links.PingPong(l.time) }),
		},
		experiment{
			name: "relay-idle", entrants: entrants, fresh: true,
			figures: []figure{{number(float64(idle)) + " idle relay connections: resident bytes each", false, 0}},
			measure: func(in *instance) ([]float64, error) { return b.idleCost(in, idle) },
		},
	)
	t.Notes = []string{"All three verify certificates on both legs, over TLS 1.3. NGINX and Traefik copy the decrypted bytes; " +
		"meshgate also checks and reframes each message. The target for an idle connection is 100,000 bytes."}
	return t, err
}

func (b relayBench) cpuPerMessage(count int, workload func(wslinks.Links) (int, error)) func(*instance) ([]float64, error) {
	return func(in *instance) ([]float64, error) {
		links, err := b.mesh.Open(in.addr, count)
		if err != nil {
			return nil, err
		}
		defer links.Close()
		before := in.cpu()
		messages, err := workload(links)
		return []float64{(in.cpu() - before).Seconds() * 1e6 / float64(messages)}, err
	}
}

// idleCost measures links that have each carried a full message both ways.
func (b relayBench) idleCost(in *instance, count int) ([]float64, error) {
	before, err := in.usage()
	if err != nil {
		return nil, err
	}
	links, err := b.mesh.Open(in.addr, count)
	if err != nil {
		return nil, err
	}
	defer links.Close()
	if _, err := links.PingPong(0); err != nil {
		return nil, err
	}
	time.Sleep(settleTime)
	after, err := in.usage()
	return []float64{float64(after.Resident-before.Resident) / float64(count)}, err
}

// waitRelaying waits until a link opens: Traefik routes only some time after it listens.
func (b relayBench) waitRelaying(in *instance) error {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		links, err := b.mesh.Open(in.addr, 1)
		if err == nil {
			links.Close()
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("it does not relay: %w", err)
		}
	}
}
