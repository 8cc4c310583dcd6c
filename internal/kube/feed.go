package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/meshgate/meshgate/internal/resource"
)

const (
	pageSize = 250
	// client-go's own back-off grows to a minute, all of which a peer would
	// spend waiting for a hop that has moved.
	retryInterval = 400 * time.Millisecond
	// A server that is up and keeps failing is spared after quickRetries.
	quickRetries      = 25
	slowRetryInterval = 5 * time.Second
	// pollInterval is how often a missing or forbidden kind is tried.
	pollInterval = 2 * time.Second
	// forgetAfter outlasts the 404s of an API server that is starting.
	forgetAfter = 10 * time.Second
)

// verdict classifies the outcome of reading a kind. It is also the log message.
type verdict string

const (
	readable    verdict = "kubernetes kind is being watched"
	missing     verdict = "kubernetes kind is not installed; it is picked up when it appears"
	forbidden   verdict = "kubernetes kind is forbidden; no new route is served from the cluster, as it may hold an allow list"
	skipped     verdict = "kubernetes kind is forbidden and skipped; its objects and their restrictions go unseen"
	polled      verdict = "kubernetes kind may be listed, but watching it is forbidden; it is polled"
	unreachable verdict = "kubernetes API is unavailable; retrying, and keeping the last routes"
)

// complete reports whether the kind has been read, or can be done without.
func (v verdict) complete() bool { return v == readable || v == missing || v == skipped }

// feed keeps the objects of one kind in decoded form, for one namespace or for all.
type feed struct {
	kind
	source    *Source
	namespace string
	selector  string
	// optional lets routes be served while the kind is forbidden.
	optional bool

	mu    sync.Mutex
	items map[objectName]item
	// state is readable only while items has all that the cluster has.
	state verdict

	// Owned by the goroutine in run.
	reported     verdict
	missingSince time.Time
	// answered says that the kind has been read, or found not to be there for us.
	answered      bool
	unreachableAt time.Time
}

func (f *feed) String() string {
	return f.resource.GroupResource().String() + " in " + cmp.Or(f.namespace, "all namespaces")
}

// wayOut tells the operator what to do about a forbidden kind.
func (f *feed) wayOut() string {
	advice := fmt.Sprintf("listing %s is forbidden: grant list and watch on it", f)
	if f.resource.Group == "" {
		return advice
	}
	return advice + ", or serve without it and its allow lists with --skip-api-group " + f.resource.Group
}

// put deletes the object if it is given nil.
func (f *feed) put(name objectName, decoded item) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if reflect.DeepEqual(f.items[name], decoded) {
		return
	}
	f.items[name] = decoded
	if decoded == nil {
		delete(f.items, name)
	}
	resource.Signal(f.source.changed)
}

// mark sets the state and, unless they are nil, all the objects.
func (f *feed) mark(state verdict, items map[objectName]item) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.state != state || items != nil && len(f.items)+len(items) > 0 {
		resource.Signal(f.source.changed)
	}
	f.state = state
	if items != nil {
		f.items = items
	}
}

// read returns the state, and adds the objects that go with it to a snapshot, if it is given one.
func (f *feed) read(into *snapshot) verdict {
	f.mu.Lock()
	defer f.mu.Unlock()
	if into != nil {
		for _, item := range f.items {
			item.addTo(into)
		}
	}
	return f.state
}

func (f *feed) api() dynamic.ResourceInterface {
	return f.source.client.Resource(f.resource).Namespace(f.namespace)
}

// run lists again at the first break in a watch, which client-go's informers would
// retry unseen: we have to know when our objects may be behind.
func (f *feed) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; failures++ {
		started := time.Now()
		version, err := f.list(ctx)
		listed := err == nil
		for version != "" && err == nil {
			version, err = f.watch(ctx, version)
		}
		if ctx.Err() != nil {
			return
		}
		pause := f.settle(ctx, listed, err)
		if pause == pollInterval || time.Since(started) > requestTimeout || utilnet.IsConnectionRefused(err) {
			failures = 0
		}
		if failures > quickRetries {
			pause = slowRetryInterval
		}
		resource.Sleep(ctx, wait.Jitter(pause, 0.25))
	}
}

// watch returns the version to go on from, or none if the kind must be listed again.
func (f *feed) watch(ctx context.Context, version string) (string, error) {
	started := time.Now()
	changes, err := f.api().Watch(ctx, metav1.ListOptions{FieldSelector: f.selector, ResourceVersion: version, AllowWatchBookmarks: true})
	if err != nil {
		return "", err
	}
	defer changes.Stop()
	f.missingSince = time.Time{}
	f.report(ctx, readable, nil)
	for change := range changes.ResultChan() {
		object, ok := change.Object.(*unstructured.Unstructured)
		if !ok || change.Type == watch.Error {
			return "", nil
		}
		version = object.GetResourceVersion()
		switch name := (objectName{object.GetNamespace(), object.GetName()}); change.Type {
		case watch.Added, watch.Modified:
			f.put(name, f.reduce(object))
		case watch.Deleted:
			f.put(name, nil)
		}
	}
	if time.Since(started) < time.Second { // Servers and proxies end a healthy watch too, but not at once.
		return "", nil
	}
	return version, nil
}

// list replaces the objects, and returns the version to watch from.
func (f *feed) list(ctx context.Context) (version string, err error) {
	items := map[objectName]item{}
	// With no version the answer is current. A cached one could lack a restriction.
	options := metav1.ListOptions{Limit: pageSize, FieldSelector: f.selector}
	for {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := f.api().List(pageCtx, options)
		cancel()
		if err != nil {
			return "", err
		}
		for _, object := range page.Items {
			items[objectName{object.GetNamespace(), object.GetName()}] = f.reduce(&object)
		}
		options.Continue = page.GetContinue()
		if options.Continue == "" {
			f.mark(readable, items)
			return page.GetResourceVersion(), nil
		}
	}
}

func (f *feed) reduce(object *unstructured.Unstructured) item {
	object.SetManagedFields(nil)    // They are most of an object's size.
	data, _ := object.MarshalJSON() // It has just been decoded from JSON.
	return f.decode(data)
}

// settle records why a watch ended, and returns how long to wait for the next.
// Objects stay while they cannot be read, and their restrictions with them.
func (f *feed) settle(ctx context.Context, listed bool, err error) time.Duration {
	f.answered = f.answered || listed
	if err == nil {
		f.mark(unreachable, nil)
		return retryInterval
	}
	outcome := f.classify(ctx, err)
	if listed && (outcome == forbidden || outcome == skipped) {
		outcome = polled
	}
	f.report(ctx, outcome, err)
	switch {
	case outcome != missing:
		f.missingSince = time.Time{}
	case f.missingSince.IsZero():
		f.missingSince = time.Now()
	case time.Since(f.missingSince) > forgetAfter:
		f.mark(missing, map[objectName]item{})
	}
	if outcome == unreachable {
		f.unreachableAt = time.Now()
	}
	// A server that has just come back may deny a kind until its caches fill. To
	// believe that at the first sync would refuse the peers that wait for its routes.
	doubted := !f.answered && time.Since(f.unreachableAt) < forgetAfter
	switch {
	case outcome == unreachable || doubted:
		f.mark(unreachable, nil)
		return retryInterval
	case outcome == forbidden:
		f.mark(forbidden, nil)
		return pollInterval
	case !listed:
		f.mark(outcome, nil)
	}
	f.answered = true
	return pollInterval
}

func (f *feed) classify(ctx context.Context, err error) verdict {
	if apierrors.IsNotFound(err) {
		return missing
	}
	if !apierrors.IsForbidden(err) {
		return unreachable
	}
	// RBAC also forbids a kind that does not exist, and everything while the
	// API server starts. Discovery tells the three apart. The group may be there with other kinds alone.
	var group metav1.APIResourceList
	switch err := f.source.client.get(ctx, &group, groupPath(f.resource)); {
	case unlessNotFound(err) != nil:
		return unreachable
	case !slices.ContainsFunc(group.APIResources, func(r metav1.APIResource) bool { return r.Name == f.resource.Resource }):
		return missing
	case f.optional:
		return skipped
	default:
		return forbidden
	}
}

// stillUnavailable asks again, without waiting for the next poll.
func (f *feed) stillUnavailable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	_, err := f.api().List(ctx, metav1.ListOptions{Limit: 1})
	outcome := f.classify(ctx, err)
	return outcome == missing || outcome == skipped
}

// report logs each change of verdict once.
func (f *feed) report(ctx context.Context, outcome verdict, err error) {
	// A kind that was absent before an outage is no news after it.
	absent := f.reported == missing || f.reported == forbidden || f.reported == skipped
	if outcome == f.reported || outcome == unreachable && absent || ctx.Err() != nil {
		return
	}
	f.reported = outcome
	attrs := []slog.Attr{slog.String("kind", f.resource.GroupResource().String()), slog.String("namespace", cmp.Or(f.namespace, "*"))}
	level := slog.LevelInfo
	if outcome != readable && outcome != missing {
		level = slog.LevelWarn
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	if outcome == forbidden {
		level = slog.LevelError
		attrs = append(attrs, slog.String("advice", f.wayOut()))
	}
	f.source.logger.LogAttrs(ctx, level, string(outcome), attrs...)
}
