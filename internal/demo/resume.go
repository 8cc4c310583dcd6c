package demo

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/tunnel/gateway"
	"github.com/meshgate/meshgate/internal/tunnel/site"
	"github.com/meshgate/meshgate/proxy"
)

const (
	remoteID = "exec-remote"
	// inMemory stands for each file name, as the demo writes no files.
	inMemory = "memory"
)

var silent = slog.New(slog.DiscardHandler)

// surviveKill cuts the path under a tunnelled peer's transfer.
func (d *demo) surviveKill() error {
	if err := d.acceptTunnels(); err != nil {
		return err
	}
	var proxies []*proxy.Server
	var addresses []string
	for range 2 {
		p, err := d.startProxy(addressOf(d.gateway))
		if err != nil {
			return err
		}
		proxies = append(proxies, p)
		addresses = append(addresses, addressOf(p))
	}
	siteAddress, err := d.startSite(addresses)
	if err != nil {
		return err
	}
	p, err := d.dialPeer(remoteID, meshName, siteAddress)
	if err != nil {
		return err
	}
	d.say("%s dials through `meshgate connect`, and one of two proxies that route by SNI:", p.id)
	d.say("    peer ==> meshgate connect ==> proxy ==> gateway ==> hop")

	sum, err := p.echo(resumedSize, func() {
		busy := slices.MaxFunc(proxies, func(a, b *proxy.Server) int { return cmp.Compare(carried(a), carried(b)) })
		d.say("With %d of %d MiB sent, the proxy on %s is killed.", resumedSize/2/mebibyte, resumedSize/mebibyte, busy.Addrs()[0])
		busy.Close()
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(d.gateway.Connections(), func(c proxy.ConnInfo) bool { return c.Resumes > 0 }) {
		return errors.New("the gateway has no link that resumed")
	}
	d.say("The link resumed through the other proxy. Neither the peer nor the hop saw a cut.")
	d.say("%s got every byte back: the SHA-256 checksum still matches (%x...).", p.id, sum[:6])
	return nil
}

func carried(p *proxy.Server) (bytes uint64) {
	for _, c := range p.Connections() {
		bytes += c.BytesToBackend
	}
	return bytes
}

// acceptTunnels does for the gateway what a tunnel block does, for the TLS carrier alone.
func (d *demo) acceptTunnels() error {
	tunnels := gateway.New(gateway.Options{
		Store: certs.Fixed(d.server, d.roots), Proxy: d.gateway.Tunnels(),
		Record: d.gateway.Record(), Memory: d.gateway.Memory(), Log: silent,
	})
	d.stops = append(d.stops, func() { tunnels.Close() })
	commit, err := tunnels.Prepare(&config.Settings{
		Proxy: proxy.Config{Timeouts: proxy.DefaultTimeouts()}, Resume: timeLimit,
		Tunnel: &config.Tunnel{Cert: inMemory, Key: inMemory, ClientCA: inMemory},
	})
	if err != nil {
		return err
	}
	commit()
	d.gateway.SetTunnelEnd(tunnels)
	return nil
}

// startSite does what `meshgate connect --transport tls` does.
func (d *demo) startSite(gateways []string) (address string, err error) {
	cert, err := d.issue(remoteID)
	if err != nil {
		return "", err
	}
	server, err := proxy.New(proxy.Options{Portable: true})
	if err != nil {
		return "", err
	}
	end, err := site.New(site.Options{
		Listen: "127.0.0.1:0", Gateway: strings.Join(gateways, ","), ServerName: meshName, Transport: "tls", Proxy: "none",
		CA: inMemory, Cert: inMemory, Key: inMemory,
	}, server, certs.Fixed(cert, d.roots), silent)
	if err != nil {
		return "", errors.Join(err, server.Close())
	}
	d.stops = append(d.stops, end.Close, func() { server.Close() })
	if err := server.Apply(end.Config()); err != nil {
		return "", err
	}
	end.Start()
	server.Start()
	return addressOf(server), nil
}
