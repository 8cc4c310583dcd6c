package kube

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/meshgate/meshgate/internal/config"
	"github.com/meshgate/meshgate/internal/testkit"
)

// scriptedAPI fails in ways that a real API server cannot be told to. It lists
// one mesh ingress and an Ingress that restricts it, and its watches are silent.
type scriptedAPI struct {
	// ingressStatus gives the status of the nth list of Ingresses, from 0.
	ingressStatus func(n int) int
	// discovered is the one resource that the group of Ingresses has, if not they.
	discovered string

	mu    sync.Mutex
	lists int
}

func (api *scriptedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Has("watch") {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return
	}
	var item []byte
	switch path.Base(r.URL.Path) {
	case "v1":
		fmt.Fprintf(w, `{"resources": [{"name": %q}]}`, cmp.Or(api.discovered, "ingresses"))
		return
	case "awxmeshingresses":
		item = meshFor("a", "a.test").json(0)
	case "ingresses":
		api.mu.Lock()
		w.WriteHeader(api.ingressStatus(api.lists))
		api.lists++
		api.mu.Unlock()
		item = ingressFor("i", "a.test", "a").annotated(nginxAllow, "10.1.0.0/16").json(1)
	case "routes":
		w.WriteHeader(http.StatusNotFound)
		return
	}
	fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": "1"}, "items": [%s]}`, item)
}

func (api *scriptedAPI) start(t *testing.T, skipGroups ...string) *Source {
	t.Helper()
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	source, err := New(&config.Flags{SkipAPIGroups: skipGroups, Kubeconfig: testkit.WriteFile(t, t.TempDir(), "kubeconfig", fmt.Sprintf(`
clusters: [{name: c, cluster: {server: %q}}]
contexts: [{name: c, context: {cluster: c, namespace: awx}}]
current-context: c`, server.URL))}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return source
}

func failing(status, times int) *scriptedAPI {
	return &scriptedAPI{ingressStatus: func(n int) int {
		if n < times {
			return status
		}
		return http.StatusOK
	}}
}

func firstUpdate(t *testing.T, source *Source) (routes []string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	defer cancel()
	source.Run(ctx, func(update []config.ClusterRoute) { routes = describe(update); cancel() })
	return routes
}

func TestNoRouteIsServedBeforeItsRestrictionIsSeen(t *testing.T) {
	for name, api := range map[string]*scriptedAPI{
		"failing at first":   failing(http.StatusServiceUnavailable, 3),
		"forbidden at first": failing(http.StatusForbidden, 2),
		"missing at first":   failing(http.StatusNotFound, 1),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got, want := firstUpdate(t, api.start(t)), []string{"a.test [] from [10.1.0.0/16]"}; !slices.Equal(got, want) {
				t.Errorf("the first routes are %q, want %q", got, want)
			}
		})
	}
}

func TestAKindThatIsNotInstalledHoldsNothingBack(t *testing.T) {
	api := failing(http.StatusForbidden, math.MaxInt)
	api.discovered = "networkpolicies"
	if got, want := firstUpdate(t, api.start(t)), []string{"a.test []"}; !slices.Equal(got, want) {
		t.Errorf("the first routes are %q, want %q", got, want)
	}
}

func TestListWarnsOfSkippedKindsAndFailsOnOthers(t *testing.T) {
	routes, warnings, err := failing(http.StatusForbidden, 1).start(t, "networking.k8s.io").List(t.Context())
	if err != nil || len(routes) != 1 || len(warnings) != 2 || !strings.Contains(warnings[0], "ingresses.networking.k8s.io in awx is forbidden") {
		t.Errorf("with a skipped kind: %v, %q, %v", routes, warnings, err)
	}
	for _, status := range []int{http.StatusForbidden, http.StatusInternalServerError} {
		if routes, _, err = failing(status, 1).start(t, "traefik.io").List(t.Context()); err == nil {
			t.Errorf("a list that failed with %d gave the routes %v", status, routes)
		}
	}
}

func TestObjectsOutlastAShortRefusal(t *testing.T) {
	source := failing(http.StatusOK, 0).start(t)
	defer source.client.close()
	f := source.feeds[slices.IndexFunc(source.feeds, func(f *feed) bool { return f.resource.Resource == "routes" })]
	f.items = map[objectName]item{{"awx", "r"}: &object{}}
	_, notFound := f.list(t.Context())

	if f.settle(t.Context(), false, notFound); len(f.items) != 1 {
		t.Error("one 404 dropped the objects")
	}
	f.missingSince = time.Now().Add(-2 * forgetAfter)
	if f.settle(t.Context(), false, notFound); len(f.items) != 0 {
		t.Error("the objects outlived their kind")
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	empty := testkit.WriteFile(t, t.TempDir(), "empty", "")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	for want, options := range map[string]*config.Flags{
		"--namespace":       {Namespaces: []string{""}},
		"--publish-service": {PublishService: "meshgate"},
		"--skip-api-group":  {SkipAPIGroups: []string{"traefik"}},
		"--kubeconfig":      {Kubeconfig: empty},
		"empty.missing":     {Kubeconfig: empty + ".missing"},
	} {
		if _, err := New(options, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error for %+v is %v, want it to name %s", options, err, want)
		}
	}
}
