package soak

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/admin"
	"github.com/meshgate/meshgate/internal/testkit/pki"
	"github.com/meshgate/meshgate/internal/testkit/ports"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// tunnelBlock writes the tunnel's certificate in dir, and returns its part of the config.
func tunnelBlock(ca *pki.CA, dir, address string) (string, error) {
	leaf, err := ca.Issue(pki.Request{NodeIDs: []string{"gateway"}, Hosts: []string{"127.0.0.1"}, RSABits: keyBits})
	if err != nil {
		return "", err
	}
	files, err := leaf.WriteFiles(dir, "tunnel")
	return fmt.Sprintf("tunnel: {address: %q, cert: %q, key: %q, client_ca: %q}\n", address, files.Cert, files.Key, files.CA), err
}

// site is one `meshgate connect`, at its defaults.
type site struct {
	first   *process.Process
	port    *ports.Reservation
	control admin.Client
	// pid is the serving process, which each upgrade changes.
	pid int
}

// startSite returns once the site has a tunnel to the gateway.
func (s *soak) startSite(ctx context.Context, g *gateway, name string) (*site, error) {
	leaf, err := s.ca.Node(name)
	if err != nil {
		return nil, err
	}
	files, err := leaf.WriteFiles(g.dir, name)
	if err != nil {
		return nil, err
	}
	port, err := ports.Reserve()
	if err != nil {
		return nil, err
	}
	control := admin.Client{Socket: filepath.Join(g.dir, name+".sock")}
	first, err := process.Start(process.Command([]string{
		cmp.Or(s.siteBinary, g.binary), "connect", "--gateway", g.address(), "--listen", port.Address(),
		"--cert", files.Cert, "--key", files.Key, "--ca", files.CA, "--control-socket", control.Socket,
	}, nil), filepath.Join(g.dir, name+".log"))
	if err != nil {
		port.Release()
		return nil, err
	}
	started := &site{first: first, port: port, control: control, pid: first.PID()}
	if err := await(ctx, name+"'s tunnel", func() bool { return strings.Contains(first.Log(), "tunnel opened") }); err != nil {
		started.close()
		return nil, fmt.Errorf("%w: %s", err, process.Tail(first.Log()))
	}
	return started, nil
}

// upgrade returns once the old process has gone and a new one answers.
func (s *site) upgrade(ctx context.Context) error { return upgrade(ctx, s.control, &s.pid) }

func (s *site) close() {
	_ = s.first.SignalDescendant(s.pid, os.Kill) // It may be gone already.
	s.first.Kill()
	s.port.Release()
}

// connectThrough makes links that must resume whenever either end is replaced.
func (s *soak) connectThrough(ctx context.Context, through *site, pattern traffic.Pattern, count int) (*traffic.Swarm, error) {
	swarm := s.newSwarmAt(ctx, through.port.Address(), steadyHost, pattern)
	return swarm, grow(ctx, swarm, count)
}
