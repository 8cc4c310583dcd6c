package gateway

import (
	"os"
	"syscall"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
)

// Save freezes the links for an upgrade or a restart. Their tunnels do not move:
// once done has let the links go, close the gateway, and the sites resume them.
func (g *Gateway) Save() (data []byte, sockets []syscall.Conn, done func(moved bool), err error) {
	g.handOff.Lock()
	held := g.registry.allLinks()
	links := make([]*tunnel.Link, len(held))
	for i, l := range held {
		links[i] = l.Link
	}
	data, sockets, thaw, err := tunnel.Save(links, new(pump.Tally), func(i int) route {
		origin := held[i].Origin()
		return route{origin.Site, origin.Transport, origin.Peer, origin.Local, origin.SiteHasNoID}
	})
	if err != nil {
		g.handOff.Unlock()
		return nil, nil, nil, err
	}
	return data, sockets, func(moved bool) {
		defer g.handOff.Unlock()
		thaw(moved)
		if moved {
			g.leaving.Store(true)
		}
	}, nil
}

// Load rebuilds the links that another process saved, and does no I/O until done
// has committed them.
func (g *Gateway) Load(data []byte, files []*os.File) (done func(committed bool), err error) {
	links, err := tunnel.Load(data, files, new([2]uint64), func(r route) tunnel.LinkOptions { return g.linkOptions(g.registry.site(r.Site)) })
	if err != nil {
		return nil, err
	}
	g.handOff.Lock() // A site that comes early must not be told that its link is unknown.
	return func(committed bool) {
		defer g.handOff.Unlock()
		if !committed {
			tunnel.Discard(links)
			return
		}
		held := make([]*heldLink, len(links))
		for i, loaded := range links { // All are counted first, so that none can end and take its site's entry with it.
			site := g.registry.site(loaded.About.Site)
			held[i] = &heldLink{Link: loaded.Link, key: linkKey(site.name, loaded.ID), site: site, route: loaded.About}
			g.registry.addLink(held[i])
		}
		for i, loaded := range links {
			loaded.Start()
			g.run(held[i], loaded.Socket)
		}
	}, nil
}
