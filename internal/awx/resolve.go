package awx

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// A name is looked up again after resolveEvery. One round takes at most
	// resolveTime, so that a dead resolver does not hold back what AWX has said.
	resolveEvery, resolveTime = 5 * time.Minute, 5 * time.Second
	lookupsAtOnce             = 16
)

// resolution is what a name resolved to, in order, and when that was last asked.
type resolution struct {
	Addresses []netip.Addr `json:"addresses"`
	At        time.Time    `json:"at"`
}

type lookupFunc func(ctx context.Context, network, host string) ([]netip.Addr, error)

// resolve looks up the names that are due, those that have waited longest first.
func resolve(ctx context.Context, lookup lookupFunc, names []string, before map[string]resolution) map[string]resolution {
	ctx, cancel := context.WithTimeout(ctx, resolveTime)
	defer cancel()
	slices.SortFunc(names, func(a, b string) int { return before[a].At.Compare(before[b].At) })
	results := make([]resolution, len(names))
	slots := make(chan struct{}, lookupsAtOnce)
	var lookups sync.WaitGroup
	for i, name := range names {
		result := &results[i]
		*result = before[name]
		if time.Since(result.At) < resolveEvery || ctx.Err() != nil {
			continue
		}
		slots <- struct{}{}
		lookups.Go(func() {
			defer func() { <-slots }()
			found, err := lookup(ctx, "ip", name)
			result.At = time.Now()
			if failure, ok := errors.AsType[*net.DNSError](err); err == nil || ok && failure.IsNotFound {
				slices.SortFunc(found, netip.Addr.Compare)
				result.Addresses = found
			}
		})
	}
	lookups.Wait()
	resolved := make(map[string]resolution, len(names))
	for i, name := range names {
		resolved[name] = results[i]
	}
	return resolved
}
