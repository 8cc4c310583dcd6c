package proxy

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/proxy/internal/limit"
)

// listener is a bound socket. It outlives a reload that keeps its address.
type listener struct {
	server  *Server
	config  atomic.Pointer[Listener]
	address string
	// key tells apart the listeners that ask for the same address with port 0.
	key    string
	addr   net.Addr
	socket pump.Listener
}

// Addrs returns the bound addresses, in the order of [Config.Listeners].
func (s *Server) Addrs() []net.Addr {
	s.control.Lock()
	defer s.control.Unlock()
	addrs := make([]net.Addr, len(s.listeners))
	for i, l := range s.listeners {
		addrs[i] = l.addr
	}
	return addrs
}

// ListenerFiles returns duplicates of the listening sockets by the key with
// which a successor's [Options.Listen] asks for them. The caller closes them.
func (s *Server) ListenerFiles() (map[string]*os.File, error) {
	s.control.Lock()
	defer s.control.Unlock()
	files := make(map[string]*os.File, len(s.listeners))
	for _, l := range s.listeners {
		file, err := l.socket.File()
		if err != nil {
			for _, file := range files {
				file.Close()
			}
			return nil, err
		}
		files[l.key] = file
	}
	return files, nil
}

// replaceListeners binds every new address, and only then calls commit and
// lets the new sockets accept, so that they never serve the old routes.
func (s *Server) replaceListeners(config Config, commit func()) error {
	next := make([]*listener, len(config.Listeners))
	leaving := slices.Clone(s.listeners)
	keys := listenerKeys(config.Listeners)
	for i, key := range keys {
		if at := slices.IndexFunc(leaving, func(l *listener) bool { return l.key == key }); at >= 0 {
			next[i] = leaving[at]
			leaving = slices.Delete(leaving, at, at+1)
		}
	}
	for i, wanted := range config.Listeners {
		if next[i] != nil {
			continue
		}
		next[i] = &listener{server: s, address: wanted.Address, key: keys[i]}
		if err := next[i].bindOver(leaving); err != nil {
			s.restoreListeners(next)
			return err
		}
	}

	commit()
	s.congestion.Store(newCongestionChoices(next, config.Listeners, s.congestion.Load()))
	for _, l := range leaving {
		l.close()
	}
	for i, l := range next {
		l.config.Store(&config.Listeners[i])
		l.socket.Open()
	}
	s.listeners = next
	return nil
}

func listenerKeys(listeners []Listener) []string {
	keys, seen := make([]string, len(listeners)), map[string]int{}
	for i, l := range listeners {
		keys[i] = l.Address
		seen[l.Address]++
		if seen[l.Address] > 1 {
			keys[i] += "#" + strconv.Itoa(seen[l.Address])
		}
	}
	return keys
}

// bindOver binds, if need be in place of leaving listeners on the same port,
// as when 127.0.0.1:443 becomes :443.
func (l *listener) bindOver(leaving []*listener) error {
	err := l.bind(l.address)
	if err == nil || errors.Is(err, os.ErrPermission) {
		return err
	}
	displaced := false
	for _, old := range leaving {
		if int(pump.AddrPort(old.addr).Port()) == portOf(l.address) {
			old.close()
			displaced = true
		}
	}
	if displaced {
		return l.bind(l.address)
	}
	return err
}

// bind gets a socket and gives it to the engine, which does not yet accept from it.
func (l *listener) bind(address string) (err error) {
	var bound net.Listener
	if supply := l.server.options.Listen; supply != nil {
		bound, err = supply(l.key)
		if err != nil {
			return err
		}
	}
	if bound == nil {
		bound, err = pump.ListenTCP(address)
		if err != nil {
			return err
		}
	}
	l.addr = bound.Addr()
	l.socket, err = l.server.engine.Listen(bound, l)
	if err != nil {
		return &net.OpError{Op: "listen", Net: "tcp", Addr: l.addr, Err: err}
	}
	return nil
}

// restoreListeners undoes a replacement that failed part-way. Only a listener
// that gave up its port can be lost, if something else has taken it since.
func (s *Server) restoreListeners(attempted []*listener) {
	for _, l := range attempted {
		if l != nil && !slices.Contains(s.listeners, l) {
			l.close()
		}
	}
	s.listeners = slices.DeleteFunc(s.listeners, func(l *listener) bool {
		if l.socket != nil {
			return false
		}
		if err := l.bind(l.addr.String()); err != nil {
			s.log.Error("cannot listen", "address", l.address, "error", err, "fix", "mend the cause, then reload")
			return true
		}
		l.socket.Open()
		return false
	})
}

func (l *listener) close() {
	if l.socket != nil {
		l.socket.Close()
	}
	l.socket = nil
}

// closeListeners needs control.
func (s *Server) closeListeners() {
	s.refusing.Store(true)
	for _, l := range s.listeners {
		l.close()
	}
	s.closedListeners = append(s.closedListeners, s.listeners...)
	s.listeners = nil
}

// setAccepting closes the listeners of a server that is stopping, or binds them again.
func (s *Server) setAccepting(accepting bool) {
	s.control.Lock()
	defer s.control.Unlock()
	// Links must still be able to resume over TLS. Everyone else is then refused after their hello.
	carriersOnly := !accepting && s.stage == stopping && s.tunnels.count.Load() > 0
	s.tunnels.carriersOnly.Store(carriersOnly)
	if carriersOnly {
		s.refusing.Store(true)
		return
	}
	if !accepting || s.stage != stopping {
		s.closeListeners()
		return
	}
	s.refusing.Store(false)
	for _, l := range s.closedListeners {
		if err := l.bind(l.addr.String()); err != nil { // Most likely the next gateway has the port.
			s.log.Info("not listening again while transfers end", "address", l.address, "error", err)
			continue
		}
		l.socket.Open()
		s.listeners = append(s.listeners, l)
	}
	s.closedListeners = nil
}

// Accepted implements [pump.Acceptor].
func (l *listener) Accepted(pair pump.Pair, peer netip.AddrPort) pump.Owner {
	config := l.config.Load()
	c := l.server.newConnection(pair, l.server.lastID.Add(1), peer, time.Now())
	c.plaintext, c.setup.carrierOnly = config.Plaintext, l.server.tunnels.carriersOnly.Load()
	c.setup.opaque = config.Opaque
	c.setup.trustForwardedFrom = config.TrustForwardedFrom
	c.setup.awaitsProxyHeader = within(config.AcceptProxyFrom, peer.Addr())
	if pair.SetCongestion(config.CongestionControl) {
		c.notePath(pair.Sample(pump.Peer))
	}
	c.begin()
	return c
}

// AcceptFailed implements [pump.Acceptor].
func (l *listener) AcceptFailed(err error) {
	l.server.acceptWarnings.Do(func() {
		l.server.log.Warn("cannot accept connections for now", "address", l.address, "error", err,
			"fix", "raise the limit on open files (ulimit -n, LimitNOFILE)")
	})
	if limit.Exhausted(err) {
		l.server.freeDescriptors()
	}
}
