package compare

import (
	"errors"
	"time"

	"github.com/meshgate/meshgate/bench/internal/wslinks"
)

// maxIdleRelayLinks keeps the handshakes of the memory workload to some seconds.
const maxIdleRelayLinks = 1000

// relayed sets the relay beside NGINX, which also ends mutual TLS on both legs.
func relayed(run func(field, *wslinks.Mesh) error) func(*trial) error {
	return func(t *trial) error {
		mesh, err := wslinks.Start()
		if err != nil {
			return err
		}
		defer mesh.Close()
		return run(field{trial: t, serverName: wslinks.ServerName, backend: mesh.Hop, ca: mesh.CA}, mesh)
	}
}

var relayMessages = relayed(func(f field, mesh *wslinks.Mesh) error {
	opened := map[*instance]wslinks.Links{}
	defer func() {
		for _, links := range opened {
			links.Close()
		}
	}()
	return f.inTurns([]entrant{f.nginxRelay(nginx, "64k"), f.relay(meshgate)}, func(in *instance) (values []float64, err error) {
		if opened[in] == nil {
			if opened[in], err = mesh.Open(in.addr, 64); err != nil {
				return nil, err
			}
		}
		links := opened[in]
		for _, play := range []func() (int, error){
			func() (int, error) { return links[0].Stream(2*slice, 20_000) },
			func() (int, error) { return links[1].Stream(slice, 0) },
			func() (int, error) { return links.PingPong(slice) },
		} {
			before := in.cpu()
			messages, err := play()
			if err != nil {
				return nil, err
			}
			values = append(values, micros(in.cpu()-before)/float64(messages))
		}
		time.Sleep(slice / 8) // Its last timers must not run in the next proxy's time.
		return values, nil
	})
})

// idleRelayLinks measures links that have each carried a full message both ways. NGINX has its smallest buffers.
var idleRelayLinks = relayed(func(f field, mesh *wslinks.Mesh) error {
	f.fresh = true
	return f.inTurns([]entrant{f.nginxRelay(nginx, "4k"), f.relay(meshgate)}, func(in *instance) ([]float64, error) {
		var all wslinks.Links
		defer func() { all.Close() }()
		return in.costOfEach(min(f.idle, maxIdleRelayLinks), func(count int) error {
			links, openErr := mesh.Open(in.addr, count)
			all = append(all, links...)
			_, err := links.PingPong(0)
			return errors.Join(openErr, err)
		})
	})
})
