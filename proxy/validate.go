package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/meshgate/meshgate/internal/pump"
	"github.com/meshgate/meshgate/internal/resource"
)

// Validate returns the error that [Server.Apply] would, short of binding anything.
func (c Config) Validate() error {
	_, err := c.canonical()
	return err
}

// canonical returns a checked copy that shares no slice with c.
func (c Config) canonical() (Config, error) {
	if c.Timeouts == (Timeouts{}) {
		c.Timeouts = DefaultTimeouts()
	}
	t := c.Timeouts
	if min(t.Hello, t.Dial, t.BackendReply, t.Idle, t.HalfClose) <= 0 || min(t.BackendWait, t.Drain, t.TransferDrain) < 0 {
		return Config{}, errors.New("timeouts must be positive; only backend_wait, drain and transfer_drain may be zero")
	}
	c.Timeouts.Unresponsive = cmp.Or(c.Timeouts.Unresponsive, pump.DefaultUnresponsive)
	if c.Timeouts.Unresponsive < time.Second {
		return Config{}, errors.New("the unresponsive timeout must be at least 1s")
	}
	if size := c.Limits.MaxBufferMemory; size != 0 && (size < resource.MinBudget || size > resource.MaxBudget) {
		return Config{}, errors.New("max_buffer_memory must be from 1MiB to 1TiB")
	}
	if l := c.Limits; min(l.MaxConnections, l.MaxConnectionsPerSource, l.NewConnectionsPerSource) < 0 {
		return Config{}, errors.New("limits cannot be negative")
	}

	c.Listeners, c.Routes = slices.Clone(c.Listeners), slices.Clone(c.Routes)
	addresses := make(map[string]bool, len(c.Listeners))
	for i := range c.Listeners {
		l := &c.Listeners[i]
		if err := l.canonicalise(); err != nil {
			return Config{}, fmt.Errorf("listener %q: %w", l.Address, err)
		}
		if addresses[l.Address] && portOf(l.Address) != 0 {
			return Config{}, fmt.Errorf("listener %q is given twice", l.Address)
		}
		addresses[l.Address] = true
	}
	hosts := make(map[string]bool, len(c.Routes))
	for i := range c.Routes {
		r := &c.Routes[i]
		if err := r.canonicalise(); err != nil {
			return Config{}, fmt.Errorf("route %.300q: %w", r.Host, err)
		}
		if hosts[r.Host] {
			return Config{}, fmt.Errorf("route %q is given twice", r.Host)
		}
		hosts[r.Host] = true
	}
	return c, nil
}

func (l *Listener) canonicalise() (err error) {
	if portOf(l.Address) < 0 {
		return errors.New("write it as host:port or :port, with a port from 0 to 65535")
	}
	if err := pump.CheckCongestion(l.CongestionControl); err != nil {
		return err
	}
	l.AcceptProxyFrom, err = canonicalPrefixes(l.AcceptProxyFrom)
	if err != nil {
		return err
	}
	l.TrustForwardedFrom, err = canonicalPrefixes(l.TrustForwardedFrom)
	return err
}

// portOf returns -1 for an address without a valid port.
func portOf(address string) int {
	_, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return -1
	}
	return int(number)
}

func (r *Route) canonicalise() error {
	host, err := ParseHost(r.Host)
	switch {
	case err != nil:
		return err
	case r.SendProxy < 0 || r.SendProxy > 2:
		return errors.New("the PROXY protocol version must be 1 or 2")
	case r.AllowPlaintext && r.Handler == nil:
		return errors.New("only a route with a handler can take plaintext")
	}
	r.Host, r.Backends = host, slices.Clone(r.Backends)
	for i, backend := range r.Backends {
		r.Backends[i], err = ParseBackend(backend)
		if err != nil {
			return err
		}
	}
	r.AllowFrom, err = canonicalPrefixes(r.AllowFrom)
	return err
}

// canonicalPrefixes unmaps IPv4 prefixes, as peers' addresses are unmapped.
func canonicalPrefixes(prefixes []netip.Prefix) ([]netip.Prefix, error) {
	const mappedBits = 96
	prefixes = slices.Clone(prefixes)
	for i, prefix := range prefixes {
		if !prefix.IsValid() {
			return nil, errors.New("an address range is not valid")
		}
		if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
			prefixes[i] = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
		}
	}
	return prefixes, nil
}

func within(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}
