package carriers

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/testkit/mesh"
	"github.com/meshgate/meshgate/internal/testkit/mirror"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// The ports are fixed because the namespace is ours.
const (
	loopback    = "127.0.0.1"
	gatewayPort = "18443"
	sitePort    = "18444"
	backendHost = "backend.test"
	patience    = time.Minute
)

// Stage is one gateway that serves every way in, with what stands behind it.
type Stage struct {
	options Options
	dir     string
	files   certs.Files
	backend *backend
	mesh    *mesh.Mesh
	gateway *process.Process
	started int
}

// entrance is the address at which a peer gets in, with the processes that carry it.
type entrance struct {
	host, port string
	carriers   []*process.Process
}

// Start starts the gateway. The process must have a network namespace of its own.
func Start(ctx context.Context, options Options) (*Stage, error) {
	dir, err := os.MkdirTemp("", "tunnel")
	if err != nil {
		return nil, err
	}
	s := &Stage{options: options, dir: dir}
	if err := s.start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Stage) start(ctx context.Context) error {
	ca, err := certs.NewCA("bench")
	if err != nil {
		return err
	}
	leaf, err := ca.Node("bench")
	if err != nil {
		return err
	}
	if s.files, err = leaf.WriteFiles(s.dir, "bench"); err != nil {
		return err
	}
	if s.backend, err = startBackend(); err != nil {
		return err
	}
	config := fmt.Sprintf("tunnel: {address: ':%s', cert: %q, key: %q, client_ca: %q}\nroutes:\n- {host: %s, backends: [%q]}\n",
		gatewayPort, s.files.Cert, s.files.Key, s.files.CA, backendHost, s.backend.listener.Addr())
	if s.options.Receptor != "" {
		if s.mesh, err = mesh.Start(mesh.Options{Receptor: s.options.Receptor, CA: ca}); err != nil {
			return err
		}
		config += fmt.Sprintf("- {host: localhost, backends: [%q]}\n", s.mesh.HopAddr(mesh.WSS))
	}
	configFile := filepath.Join(s.dir, "meshgate.yaml")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return err
	}
	s.gateway, err = s.run(ctx, "msg=ready", "serve", "--config", configFile, "--listen", ":"+gatewayPort,
		"--control-socket", filepath.Join(s.dir, "control.sock"))
	return err
}

// run starts meshgate and waits until it logs ready.
func (s *Stage) run(ctx context.Context, ready string, args ...string) (*process.Process, error) {
	s.started++
	p, err := process.Start(process.Command(append([]string{s.options.Meshgate}, args...), nil), filepath.Join(s.dir, fmt.Sprint(s.started, ".log")))
	if err != nil {
		return nil, err
	}
	for begun := time.Now(); !strings.Contains(p.Log(), ready); time.Sleep(10 * time.Millisecond) {
		if p.Exited() || ctx.Err() != nil || time.Since(begun) > patience {
			p.Kill()
			return nil, fmt.Errorf("meshgate %s did not start: %s", args[0], process.Tail(p.Log()))
		}
	}
	return p, nil
}

// Measure returns a value for each of the workload's figures. It opens a new
// tunnel each time, whose congestion window is as cold as a new TCP connection's.
func (s *Stage) Measure(ctx context.Context, w Workload, way Way) ([]float64, error) {
	host := loopback
	if w.path != nil {
		path, err := mirror.Open(*w.path)
		if err != nil {
			return nil, err
		}
		defer path.Close()
		host = path.Far.String()
	}
	if way == Passthrough {
		return w.measure(ctx, s, entrance{host, gatewayPort, []*process.Process{s.gateway}})
	}
	site, err := s.run(ctx, "tunnel opened", "connect", "--gateway", net.JoinHostPort(host, gatewayPort),
		"--listen", net.JoinHostPort(loopback, sitePort), "--transport", strings.ToLower(string(way)),
		"--server-name", "bench", "--ca", s.files.CA, "--cert", s.files.Cert, "--key", s.files.Key)
	if err != nil {
		return nil, err
	}
	defer func() {
		// A site that is killed would keep its place at the gateway.
		if site.Signal(os.Interrupt) == nil {
			<-site.Done()
		}
		site.Kill()
	}()
	return w.measure(ctx, s, entrance{loopback, sitePort, []*process.Process{s.gateway, site}})
}

// Close stops all that the stage started.
func (s *Stage) Close() {
	if s.gateway != nil {
		s.gateway.Kill()
	}
	if s.mesh != nil {
		s.mesh.Close()
	}
	if s.backend != nil {
		s.backend.close()
	}
	os.RemoveAll(s.dir)
}
