package soak

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/meshgate/meshgate/bench/internal/traffic"
	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/testkit/ports"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

// tunnelBlock writes the tunnel's certificate in dir, and returns its part of the config.
func tunnelBlock(ca *certs.CA, dir string) (string, error) {
	leaf, err := ca.Node("gateway", "127.0.0.1")
	if err != nil {
		return "", err
	}
	files, err := leaf.WriteFiles(dir, "tunnel")
	return fmt.Sprintf("tunnel: {address: '127.0.0.1:0', cert: %q, key: %q, client_ca: %q}\n", files.Cert, files.Key, files.CA), err
}

// connectThroughSite starts `meshgate connect`, and streams through it on links
// that must resume whenever the gateway is replaced. Call stop even after an error.
func (s *soak) connectThroughSite(ctx context.Context) (streams *traffic.Swarm, stop func(), err error) {
	stop = func() {}
	leaf, err := s.ca.Node("site")
	if err != nil {
		return nil, stop, err
	}
	dir := s.gateway.dir
	files, err := leaf.WriteFiles(dir, "site")
	if err != nil {
		return nil, stop, err
	}
	port, err := ports.Reserve()
	if err != nil {
		return nil, stop, err
	}
	site, err := process.Start(process.Command([]string{
		s.gateway.binary, "connect", "--gateway", s.gateway.address(), "--transport", "tls", "--listen", port.Address(),
		"--cert", files.Cert, "--key", files.Key, "--ca", files.CA, "--control-socket", filepath.Join(dir, "site.sock"),
	}, nil), filepath.Join(dir, "site.log"))
	if err != nil {
		return nil, port.Release, err
	}
	stop = func() { site.Kill(); port.Release() }
	if err := await(ctx, "the site's tunnel", func() bool { return strings.Contains(site.Log(), "tunnel opened") }); err != nil {
		return nil, stop, fmt.Errorf("%w: %s", err, process.Tail(site.Log()))
	}
	streams = s.newSwarmAt(ctx, port.Address(), steadyHost, streaming)
	s.report.ResumableStreams = s.streams
	return streams, stop, grow(ctx, streams, s.streams)
}
