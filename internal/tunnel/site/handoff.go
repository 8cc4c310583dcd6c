package site

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/meshgate/meshgate/internal/activity"
	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/tunnel"
	"github.com/meshgate/meshgate/proxy"
)

// A site's peers move to the next process in two parts: the links, and then the
// held peers. Passthrough connections stay, and are drained.

// settleTime bounds the wait for peers that are part-way through their opening.
// Receptor needs no time at all, and a client that says nothing is left behind.
const settleTime = 500 * time.Millisecond

var errNoCarrier = errors.New("the site now has --transport tcp and no certificates, so no carrier can resume it")

// saved is what the site knows of a peer. Its JSON is part of the hand-off format.
type saved struct {
	ID        uint64         `json:"id"`
	Peer      netip.AddrPort `json:"peer"`
	Target    string         `json:"target,omitempty"`
	Started   time.Time      `json:"started"`
	Transport string         `json:"transport"`
	Resume    time.Duration  `json:"resume_timeout"`
	// These four let its meter go on.
	Activity string `json:"activity"`
	Updates  int32  `json:"updates"`
	Polls    int32  `json:"polls"`
	Answered bool   `json:"answered"`
	// Early is what has been read from a held peer.
	Early []byte `json:"early,omitempty"`
}

func (p *peer) save() saved {
	info, meter := p.conn.Info(), p.conn.SaveMeter()
	return saved{
		ID: info.ID, Peer: info.Peer, Target: p.target, Started: info.Started, Transport: info.Transport,
		Resume: p.site.uplink.resumeTimeout(), Early: p.early,
		Activity: info.Activity, Updates: meter.UsualDown, Polls: meter.UsualUp, Answered: meter.Answered,
	}
}

func (s saved) info() proxy.ConnInfo {
	return proxy.ConnInfo{ID: s.ID, Peer: s.Peer, SNI: s.Target, Started: s.Started, Activity: s.Activity}
}

func (s saved) meter() activity.Saved {
	return activity.Saved{UsualUp: s.Polls, UsualDown: s.Updates, Answered: s.Answered}
}

// settle and unsettle bracket the times at which a peer can move. Both wait out a hand-off.
func (s *Site) settle(p *peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled[p] = true
}

func (s *Site) unsettle(p *peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.settled, p)
}

// lockWhenSettled locks mu, at a moment when every peer can move if one comes in time.
func (s *Site) lockWhenSettled() {
	giveUp := time.Now().Add(settleTime)
	s.mu.Lock()
	for len(s.settled) < len(s.server.Connections()) && time.Now().Before(giveUp) {
		s.mu.Unlock()
		time.Sleep(time.Millisecond)
		s.mu.Lock()
	}
}

// Save stops accepting and freezes the links, for an upgrade or a restart.
func (s *Site) Save() (data []byte, sockets []syscall.Conn, done func(moved bool), err error) {
	resume, err := s.server.PauseAccepting()
	if err != nil {
		return nil, nil, nil, err
	}
	s.lockWhenSettled()
	links := map[*tunnel.Link]saved{}
	for p := range s.settled {
		if p.link != nil {
			links[p.link] = p.save()
			s.moving++
		}
	}
	return tunnel.Save(links, s.server.Bytes(onlyRoute), func(moved bool) {
		defer resume(moved)
		defer s.mu.Unlock()
		if moved {
			s.letGo()
		}
		s.moving = 0
	})
}

// SaveHeld adds the held peers to a [Site.Save], whose done speaks for them too.
func (s *Site) SaveHeld() (data []byte, sockets []syscall.Conn, done func(moved bool), err error) {
	var all []saved
	for p := range s.settled {
		if p.stopHolding != nil {
			all, sockets = append(all, p.save()), append(sockets, p.socket)
			s.moving++
		}
	}
	data, err = json.Marshal(all)
	return data, sockets, nil, err
}

// letGo needs mu. A link that had failed stays behind, to be reset.
func (s *Site) letGo() {
	for p := range s.settled {
		switch {
		case p.stopHolding != nil:
			p.moved = true
			p.stopHolding()
		case p.link == nil || !p.link.Status().Moved:
			continue
		}
		p.conn.Moved()
	}
}

// Moving counts the peers that have been saved or loaded, until the hand-off is done.
func (s *Site) Moving() int { return s.moving }

// CanResume reports whether the site has the certificates that a tunnel needs, as one with --transport tcp may not.
func (s *Site) CanResume() bool {
	_, err := s.options.credentials(s.store)
	return err == nil
}

// Load rebuilds the links that another process saved. Once committed, they wait for [Site.Start].
func (s *Site) Load(data []byte, files []*os.File) (done func(committed bool), err error) {
	var totals [2]uint64
	links, err := tunnel.Load[saved](data, files, &totals)
	if err != nil {
		return nil, err
	}
	s.moving += len(links)
	return func(committed bool) {
		s.moving = 0
		if !committed {
			tunnel.Discard(links)
			return
		}
		for from, n := range totals {
			s.server.Bytes(onlyRoute)[from].Add(n)
		}
		for _, l := range links {
			s.adoptions = append(s.adoptions, func() { s.adoptLink(l) })
		}
		if s.options.Transport == transportTCP && len(links) > 0 {
			// New peers pass through, but these links can go on only in a tunnel.
			if credentials, err := s.options.credentials(s.store); err == nil {
				s.uplink.update(func() { s.uplink.kinds, s.uplink.options.Credentials = carriersOf[transportAuto], credentials })
			}
		}
	}, nil
}

// LoadHeld is [Site.Load] for what [Site.SaveHeld] returned.
func (s *Site) LoadHeld(data []byte, files []*os.File) (done func(committed bool), err error) {
	var all []saved
	if err := json.Unmarshal(data, &all); err != nil {
		return nil, err
	}
	if len(all) != len(files) {
		return nil, errors.New("the held peers and their sockets differ in number")
	}
	s.moving += len(all)
	return func(committed bool) {
		for i, file := range files {
			if committed {
				// A peer that cannot be taken in is closed, and redials.
				if socket, err := net.FileConn(file); err == nil {
					s.adoptions = append(s.adoptions, func() { s.adoptPeer(all[i], socket) })
				}
			}
			file.Close()
		}
	}, nil
}

func (s *Site) adoptPeer(held saved, socket net.Conn) {
	s.server.Adopt(socket, held.info(), held.meter(), func(conn *proxy.Conn) func(context.Context) error {
		p := &peer{site: s, conn: conn, request: request{held.Target, held.Early}}
		p.socket, _ = conn.Socket()
		return p.reach
	})
}

func (s *Site) adoptLink(l tunnel.Loaded[saved]) {
	was, status := l.About.info(), l.Status()
	was.BytesToBackend, was.BytesToPeer = status.Written, status.Delivered
	s.uplink.resume.Store(int64(l.About.Resume))
	var socket net.Conn = l.Socket
	if l.Socket == nil { // The server lists a connection by its socket, so it gets one that leads nowhere.
		socket, _ = net.Pipe()
	}
	s.server.Adopt(socket, was, l.About.meter(), func(conn *proxy.Conn) func(context.Context) error {
		p := &peer{site: s, conn: conn, link: l.Link, transport: l.About.Transport, request: request{target: l.About.Target}}
		var near, far pump.Conn
		if l.Socket != nil {
			near, far = l.Bind(l.Socket, conn, nil)
		}
		conn.Open(p, 0)
		l.Start(s.links)
		if len(s.uplink.kinds) == 0 {
			l.Abort(errNoCarrier)
		}
		return func(ctx context.Context) error { return p.carry(ctx, near, far) }
	})
}
