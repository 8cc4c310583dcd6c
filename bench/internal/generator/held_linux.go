package generator

import (
	"errors"
	"fmt"
	"net/netip"
	"time"
)

const (
	// Probes are spread over the links, as a proxy may pause some for longer than others.
	probes        = 8
	probeInterval = time.Millisecond
)

// Held is connections that stay open until Reset.
type Held struct {
	g     *Generator
	links []link
}

// Open makes n connections through the proxy, each side speaking once.
func (g *Generator) Open(proxy netip.AddrPort, n int) (Held, error) {
	links, err := g.links(proxy, n)
	return Held{g, links}, err
}

// Check passes a byte each way over every connection.
func (h Held) Check() error {
	for i := range h.links {
		if err := errors.Join(h.pass(h.links[i:i+1], true), h.pass(h.links[i:i+1], false)); err != nil {
			return fmt.Errorf("connection %d of %d: %w", i+1, len(h.links), err)
		}
	}
	return nil
}

// LongestPause returns the longest that a byte took to cross while event ran.
func (h Held) LongestPause(event func() error) (time.Duration, error) {
	var probed []link
	count := min(probes, len(h.links))
	for i := range count {
		probed = append(probed, h.links[i*(len(h.links)-1)/max(count-1, 1)])
	}
	done := make(chan error, 1)
	go func() { done <- event() }()
	var longest time.Duration
	// Bytes that went only one way would be gathered, as an idle mesh's updates are.
	for toHop := true; ; toHop = !toHop {
		began := time.Now()
		if err := h.pass(probed, toHop); err != nil {
			return 0, errors.Join(err, <-done)
		}
		longest = max(longest, time.Since(began))
		select {
		case err := <-done:
			return longest, err
		case <-time.After(probeInterval):
		}
	}
}

// pass sends a byte on each link, and waits for them all.
func (h Held) pass(links []link, toHop bool) error {
	for _, l := range links {
		from, _ := l.ends(toHop)
		if _, err := send(from, h.g.payload[:1]); err != nil {
			return err
		}
	}
	for _, l := range links {
		_, to := l.ends(toHop)
		if err := h.g.expect(to, 1); err != nil {
			return err
		}
	}
	return nil
}
