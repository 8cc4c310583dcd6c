// Package kube turns the objects of a Kubernetes cluster into routes:
//
//	source, err := kube.New(kube.Options{Logger: logger})
//	...
//	source.Run(ctx, func(routes []config.ClusterRoute) { ... })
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

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshgate/meshgate/internal/config"
)

// settleTime gathers changes that were made together. Each kind has a watch of
// its own, so a restriction can arrive just after the object that it binds.
const settleTime = 100 * time.Millisecond

const allNamespaces = ""

// Options says which cluster to read, and which part of it.
type Options struct {
	// Kubeconfig defaults to the pod's ServiceAccount or, outside a cluster,
	// to the file that kubectl would use.
	Kubeconfig string
	// Namespaces defaults to the pod's own, or that of the kubeconfig's context.
	Namespaces    []string
	AllNamespaces bool
	// IngressClasses are served besides "meshgate", where an Ingress asks NGINX for passthrough.
	IngressClasses []string
	// SkipGroups are the API groups whose kinds, if they are forbidden, do not keep routes from being served.
	SkipGroups []string
	// PublishService, as namespace/name, has the address to put in the status of our Ingresses.
	PublishService string
	// Logger may be nil.
	Logger *slog.Logger
}

// Source follows a cluster.
type Source struct {
	client  *client
	logger  *slog.Logger
	feeds   []*feed
	changed signal
	// publish is the zero value when no status is to be written.
	publish objectName
}

// New checks the options and loads the credentials. It does not contact the cluster.
func New(options Options) (*Source, error) {
	s := &Source{logger: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)), changed: newSignal()}
	for _, namespace := range options.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return nil, fmt.Errorf("--namespace %.100q is not the name of a namespace", namespace)
		}
	}
	if options.PublishService != "" {
		namespace, name, _ := strings.Cut(options.PublishService, "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("--publish-service %.200q: write it as NAMESPACE/NAME", options.PublishService)
		}
		s.publish = objectName{namespace, name}
	}
	kinds := watchedKinds(options.IngressClasses)
	if err := checkGroups(options.SkipGroups, kinds); err != nil {
		return nil, err
	}
	var err error
	s.client, err = newClient(options.Kubeconfig)
	if err != nil {
		return nil, err
	}

	namespaces := slices.Compact(slices.Sorted(slices.Values(options.Namespaces)))
	if options.AllNamespaces {
		namespaces = []string{allNamespaces}
	} else if len(namespaces) == 0 {
		namespaces = []string{s.client.namespace}
	}
	for _, namespace := range namespaces {
		for _, k := range kinds {
			s.addFeed(k, namespace).optional = slices.Contains(options.SkipGroups, k.resource.Group)
		}
	}
	if options.PublishService != "" && !options.AllNamespaces && !slices.Contains(namespaces, s.publish.namespace) {
		f := s.addFeed(serviceKind, s.publish.namespace)
		f.selector = fields.OneTermEqualSelector("metadata.name", s.publish.name).String()
		f.optional = true // No route depends on it.
	}
	return s, nil
}

func checkGroups(groups []string, kinds []kind) error {
	var known []string
	for _, k := range kinds {
		if k.resource.Group != "" {
			known = append(known, k.resource.Group)
		}
	}
	for _, group := range groups {
		if !slices.Contains(known, group) {
			return fmt.Errorf("--skip-api-group %.100q: the groups that meshgate reads are %s", group, strings.Join(known, ", "))
		}
	}
	return nil
}

func (s *Source) addFeed(k kind, namespace string) *feed {
	f := &feed{kind: k, store: store{changed: s.changed}, client: s.client, namespace: namespace, logger: s.logger}
	s.feeds = append(s.feeds, f)
	return f
}

// Forbidden has a line of advice for each kind that keeps routes back because it may not be listed.
func (s *Source) Forbidden() (advice []string) {
	for _, f := range s.feeds {
		if f.freshness() == denied {
			advice = append(advice, f.wayOut())
		}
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
	warnings := &writer{what: "kubernetes Events", lasts: eventRefresh, wake: newSignal()}
	acceptances := &writer{what: "kubernetes Events", lasts: math.MaxInt64, wake: newSignal()}
	status := &writer{what: "the status of Ingresses", wake: newSignal()}
	for _, w := range []*writer{warnings, acceptances, status} {
		workers.Go(func() { w.run(ctx, s.client, s.logger) })
	}

	retry := time.AfterFunc(retryInterval, s.changed.raise)
	defer retry.Stop()
	var served table
	var logged map[job]bool
	var addresses publisher
	var sent []config.ClusterRoute
	for s.awaitChange(ctx) {
		cluster, lagging, complete := s.snapshot()
		if served == nil && !complete {
			continue
		}
		routes, notices := translate(cluster)
		if holdBack(routes, served, lagging.staleCheck(ctx)) {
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
		sleep(ctx, settleTime)
	}
	return ctx.Err() == nil
}

// snapshot also reports whether every kind has been read, or can be done without.
func (s *Source) snapshot() (cluster *snapshot, lagging laggards, complete bool) {
	cluster, lagging, complete = newSnapshot(), laggards{}, true
	for _, f := range s.feeds {
		if state := f.addTo(cluster); state != current {
			lagging[f] = state
			complete = complete && !state.behind()
		}
	}
	return cluster, lagging, complete
}

// List reads the cluster once and writes nothing to it. The warnings are what
// [Source.Run] would report in Events, the kinds that are skipped, and the
// objects that lead to a hop and are not ours to serve.
func (s *Source) List(ctx context.Context) (routes []config.ClusterRoute, warnings []string, err error) {
	defer s.client.close()
	cluster, unread, err := s.readOnce(ctx)
	if err != nil {
		return nil, nil, err
	}
	var advice []string
	for _, f := range unread {
		if f.optional {
			warnings = append(warnings, fmt.Sprintf("listing %s is forbidden: those objects and their restrictions go unseen", f))
		} else {
			advice = append(advice, f.wayOut())
		}
	}
	if len(advice) > 0 {
		return nil, nil, fmt.Errorf("no route is served from the cluster while a kind cannot be read:\n%s", strings.Join(advice, "\n"))
	}
	table, notices := translate(cluster)
	for _, n := range append(notices, leftOut(cluster, table)...) {
		warnings = append(warnings, fmt.Sprintf("%s: %s", n.about, n.message))
	}
	return table.sorted(s.client.namespace), warnings, nil
}

// readOnce also returns the feeds whose kind is installed and may not be listed.
func (s *Source) readOnce(ctx context.Context) (cluster *snapshot, unread []*feed, err error) {
	for _, f := range s.feeds {
		_, err := f.list(ctx)
		if err == nil {
			continue
		}
		switch f.classify(ctx, err) {
		case forbidden, skipped:
			unread = append(unread, f)
		case unreachable:
			return nil, nil, fmt.Errorf("list %s: %w", f, err)
		}
	}
	cluster, _, _ = s.snapshot()
	return cluster, unread, nil
}
