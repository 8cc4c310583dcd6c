// Package kube turns the objects of a Kubernetes cluster into routes, and puts the sidecar into a hop.
//
// Feeds keep a small decoded form of each object. A pure function translates
// a snapshot of them into routes and notices, and writers in the background
// turn those into Events and Ingress status.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/resource"
)

// settleTime gathers changes that were made together. Each kind has a watch of
// its own, so a restriction can arrive just after the object that it binds.
const settleTime = 100 * time.Millisecond

const allNamespaces = ""

// Source follows a cluster.
type Source struct {
	client  *client
	logger  *slog.Logger
	feeds   []*feed
	changed chan struct{}
	// publish is the zero value when no status is to be written.
	publish objectName
}

// New checks the cluster's flags and loads the credentials. It does not contact the cluster. The logger may be nil.
func New(flags *config.Flags, logger *slog.Logger) (*Source, error) {
	kinds := watchedKinds(flags.IngressClasses)
	if err := checkNames(flags, kinds); err != nil {
		return nil, err
	}
	client, err := newClient(flags.Kubeconfig)
	if err != nil {
		return nil, err
	}
	s := &Source{client: client, logger: cmp.Or(logger, slog.New(slog.DiscardHandler)), changed: make(chan struct{}, 1)}
	s.publish.namespace, s.publish.name, _ = strings.Cut(flags.PublishService, "/")

	namespaces := slices.Compact(slices.Sorted(slices.Values(flags.Namespaces)))
	if flags.AllNamespaces {
		namespaces = []string{allNamespaces}
	} else if len(namespaces) == 0 {
		namespaces = []string{client.namespace}
	}
	for _, namespace := range namespaces {
		for _, k := range kinds {
			optional := slices.Contains(flags.SkipAPIGroups, k.resource.Group)
			s.feeds = append(s.feeds, &feed{kind: k, source: s, namespace: namespace, optional: optional})
		}
	}
	if flags.PublishService != "" && !flags.AllNamespaces && !slices.Contains(namespaces, s.publish.namespace) {
		selector := "metadata.name=" + s.publish.name
		// It is optional, as no route depends on it.
		s.feeds = append(s.feeds, &feed{kind: serviceKind, source: s, namespace: s.publish.namespace, selector: selector, optional: true})
	}
	return s, nil
}

func isLabel(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

func checkNames(flags *config.Flags, kinds []kind) error {
	for _, namespace := range flags.Namespaces {
		if !isLabel(namespace) {
			return fmt.Errorf("--namespace %.100q is not the name of a namespace", namespace)
		}
	}
	namespace, name, _ := strings.Cut(flags.PublishService, "/")
	if flags.PublishService != "" && (!isLabel(namespace) || !isLabel(name)) {
		return fmt.Errorf("--publish-service %.200q: write it as NAMESPACE/NAME", flags.PublishService)
	}
	var known []string
	for _, k := range kinds[1:] { // Services are in no group, and are always needed.
		known = append(known, k.resource.Group)
	}
	for _, group := range flags.SkipAPIGroups {
		if !slices.Contains(known, group) {
			return fmt.Errorf("--skip-api-group %.100q: the groups that meshgate reads are %s", group, strings.Join(known, ", "))
		}
	}
	return nil
}

func (s *Source) feedsIn(state verdict) []*feed {
	return slices.DeleteFunc(slices.Clone(s.feeds), func(f *feed) bool { return f.read(nil) != state })
}

// Forbidden has a line of advice for each kind that keeps routes back because it may not be listed.
func (s *Source) Forbidden() (advice []string) {
	for _, f := range s.feedsIn(forbidden) {
		advice = append(advice, f.wayOut())
	}
	return advice
}

// Run follows the cluster until ctx ends; it outlasts any failure of the API
// server. It calls update with all routes, sorted by host: first when every
// kind has been read, found missing or skipped, and then after each change. Call
// either Run or [Source.List], once.
func (s *Source) Run(ctx context.Context, update func([]config.ClusterRoute)) {
	defer s.client.close()
	var workers sync.WaitGroup
	defer workers.Wait()
	for _, f := range s.feeds {
		workers.Go(func() { f.run(ctx) })
	}
	// Each type has a writer of its own, so that no Warning waits behind a thousand accepted routes.
	warnings := &writer{what: "kubernetes Events", lasts: eventRefresh, wake: make(chan struct{}, 1)}
	acceptances := &writer{what: "kubernetes Events", lasts: math.MaxInt64, wake: make(chan struct{}, 1)}
	status := &writer{what: "the status of Ingresses", wake: make(chan struct{}, 1)}
	for _, w := range []*writer{warnings, acceptances, status} {
		workers.Go(func() { w.run(ctx, s.client, s.logger) })
	}

	retry := time.AfterFunc(retryInterval, func() { resource.Signal(s.changed) })
	defer retry.Stop()
	var served table
	var logged map[job]bool
	var addresses publisher
	var sent []config.ClusterRoute
	for s.awaitChange(ctx) {
		cluster, lagging, complete := s.snapshot(ctx)
		if served == nil && !complete {
			continue
		}
		routes, notices := translate(cluster)
		if holdBack(routes, served, lagging.mayBeStale) {
			retry.Reset(retryInterval)
			if served == nil {
				continue
			}
		}
		if next := routes.sorted(s.client.namespace); served == nil || !reflect.DeepEqual(next, sent) {
			sent = next
			update(slices.Clone(next))
		}
		served = routes
		problems := eventJobs(notices)
		logged = logNew(s.logger, problems, logged)
		warnings.replace(problems)
		acceptances.replace(eventJobs(accepted(routes)))
		if published := cluster.services[s.publish]; published != nil {
			status.replace(addresses.changes(published.addresses, cluster.objects, routes))
		}
	}
}

func (s *Source) awaitChange(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-s.changed:
		resource.Sleep(ctx, settleTime)
	}
	return ctx.Err() == nil
}

// snapshot also reports whether every kind has been read, or can be done without.
func (s *Source) snapshot(ctx context.Context) (cluster *snapshot, lagging doubts, complete bool) {
	cluster, lagging, complete = newSnapshot(), doubts{}, true
	for _, f := range s.feeds {
		state := f.read(cluster)
		complete = complete && state.complete()
		if state != readable && f.restricts {
			behind := sync.OnceValue(func() bool { return !state.complete() || !f.stillUnavailable(ctx) })
			lagging[f.namespace] = append(lagging[f.namespace], behind)
		}
	}
	return cluster, lagging, complete
}

// List reads the cluster once and writes nothing to it. The warnings are what
// [Source.Run] would report in Events, the kinds that are skipped, and the
// objects that lead to a hop and are not ours to serve.
func (s *Source) List(ctx context.Context) (routes []config.ClusterRoute, warnings []string, err error) {
	defer s.client.close()
	cluster, err := s.readOnce(ctx)
	if err != nil {
		return nil, nil, err
	}
	if advice := s.Forbidden(); len(advice) > 0 {
		return nil, nil, fmt.Errorf("no route is served from the cluster while a kind cannot be read:\n%s", strings.Join(advice, "\n"))
	}
	for _, f := range s.feedsIn(skipped) {
		warnings = append(warnings, fmt.Sprintf("listing %s is forbidden: those objects and their restrictions go unseen", f))
	}
	table, notices := translate(cluster)
	for _, n := range append(notices, leftOut(cluster, table)...) {
		warnings = append(warnings, fmt.Sprintf("%s: %s", n.about, n.message))
	}
	return table.sorted(s.client.namespace), warnings, nil
}

// readOnce leaves each feed in the state that its list showed.
func (s *Source) readOnce(ctx context.Context) (*snapshot, error) {
	for _, f := range s.feeds {
		if _, err := f.list(ctx); err != nil {
			f.mark(f.classify(ctx, err), nil)
			if f.read(nil) == unreachable {
				return nil, fmt.Errorf("list %s: %w", f, err)
			}
		}
	}
	cluster, _, _ := s.snapshot(ctx)
	return cluster, nil
}
