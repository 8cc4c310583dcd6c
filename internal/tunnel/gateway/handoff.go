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
	links := map[*tunnel.Link]route{}
	for _, l := range g.allLinks() {
		links[l.Link] = l.route()
	}
	return tunnel.Save(links, new(pump.Tally), func(moved bool) {
		defer g.handOff.Unlock()
		if moved {
			g.leaving.Store(true)
		}
	})
}

// Load rebuilds the links that another process saved, and does no I/O until done
// has committed them.
func (g *Gateway) Load(data []byte, files []*os.File) (done func(committed bool), err error) {
	links, err := tunnel.Load[route](data, files, new([2]uint64))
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
		for _, loaded := range links {
			l := &heldLink{Link: loaded.Link, key: linkKey(loaded.About.Site, loaded.ID), loaded: loaded.About}
			g.addLink(loaded.About.Site, l)
			l.Start(l.site.group)
			g.run(l, loaded.Socket)
		}
	}, nil
}
