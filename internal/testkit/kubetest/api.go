package kubetest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/meshgate/meshgate/internal/testkit"
	"github.com/meshgate/meshgate/internal/testkit/must"
	"github.com/meshgate/meshgate/internal/testkit/process"
)

var errServerSide = errors.New("the API server could not answer")

// Apply creates or updates each object of a YAML stream, by server-side apply.
// An object that names no namespace goes into the one given.
func (c *Cluster) Apply(t testing.TB, namespace, manifests string) {
	t.Helper()
	c.apply(t, namespace, manifests, "")
}

// ApplyStatus is [Cluster.Apply] for the objects' status.
func (c *Cluster) ApplyStatus(t testing.TB, namespace, manifests string) {
	t.Helper()
	c.apply(t, namespace, manifests, "/status")
}

func (c *Cluster) apply(t testing.TB, namespace, manifests, subresource string) {
	t.Helper()
	c.eachObject(t, namespace, manifests, func(path string, body []byte) (err error) {
		// Parts of an API server, such as its allocator of Service addresses, start after it is ready.
		await(t, path+" to be applied", func() error {
			_, err = c.request(http.MethodPatch, path+subresource+"?fieldManager=kubetest&force=true", "application/apply-patch+yaml", body)
			if errors.Is(err, errServerSide) {
				return err
			}
			return nil
		})
		return err
	})
}

// Delete deletes each object of a YAML stream.
func (c *Cluster) Delete(t testing.TB, namespace, manifests string) {
	t.Helper()
	c.eachObject(t, namespace, manifests, func(path string, _ []byte) error {
		_, err := c.request(http.MethodDelete, path, "", nil)
		return err
	})
}

// Get decodes the JSON at an API path, such as /api/v1/nodes, into result.
func (c *Cluster) Get(t testing.TB, path string, result any) {
	t.Helper()
	must.Succeed(t, c.get(path, result))
}

// CreateNamespace creates a namespace unless it exists.
func (c *Cluster) CreateNamespace(t testing.TB, name string) {
	t.Helper()
	c.Apply(t, "", fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %q}}", name))
}

// ServiceAccountKubeconfig returns the path of a kubeconfig that acts as an
// existing ServiceAccount, with its namespace as the current one.
func (c *Cluster) ServiceAccountKubeconfig(t testing.TB, namespace, name string) string {
	t.Helper()
	reply, err := c.request(http.MethodPost, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+name+"/token",
		"application/json", []byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}`))
	must.Succeed(t, err)
	var issued struct{ Status struct{ Token string } }
	must.Succeed(t, json.Unmarshal(reply, &issued))
	return c.kubeconfig(t, issued.Status.Token, namespace)
}

// MayList reports whether a ServiceAccount may list a resource in its namespace.
// The answer lags behind a change of roles, just as the account's requests do.
func (c *Cluster) MayList(t testing.TB, namespace, account, group, resource string) bool {
	t.Helper()
	reply, err := c.request(http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews", "application/json",
		fmt.Appendf(nil, `{"spec": {"user": %q, "resourceAttributes": {"namespace": %q, "verb": "list", "group": %q, "resource": %q}}}`,
			"system:serviceaccount:"+namespace+":"+account, namespace, group, resource))
	must.Succeed(t, err)
	var review struct{ Status struct{ Allowed bool } }
	must.Succeed(t, json.Unmarshal(reply, &review))
	return review.Status.Allowed
}

// Kubectl runs kubectl as the administrator and returns its standard output.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	argv := append([]string{testkit.Program(t, "kubectl"), "--kubeconfig=" + c.Kubeconfig, "--cache-dir=" + c.path("kubectl")}, args...)
	result := testkit.RunCommand(t, process.Command(argv, nil))
	if result.Code != 0 {
		t.Fatalf("kubectl %s: %v", strings.Join(args, " "), result)
	}
	return result.Stdout
}

func (c *Cluster) eachObject(t testing.TB, namespace, manifests string, do func(path string, body []byte) error) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(manifests))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return
		}
		must.Succeed(t, err)
		var object identity
		must.Succeed(t, document.Decode(&object))
		if object.Kind == "" {
			continue
		}
		if object.Metadata.Namespace == "" {
			object.Metadata.Namespace = namespace
		}
		body, err := yaml.Marshal(&document)
		must.Succeed(t, err)
		must.Succeed(t, do(c.pathOf(t, object), body))
	}
}

type identity struct {
	APIVersion string `yaml:"apiVersion"`
	Kind       string
	Metadata   struct{ Name, Namespace string }
}

type apiResource struct {
	Name, Kind string
	Namespaced bool
}

func groupPath(apiVersion string) string {
	if apiVersion == "v1" {
		return "/api/v1"
	}
	return "/apis/" + apiVersion
}

func (c *Cluster) pathOf(t testing.TB, object identity) string {
	t.Helper()
	resource := c.discover(t, object.APIVersion, object.Kind)
	path := groupPath(object.APIVersion)
	if resource.Namespaced {
		path += "/namespaces/" + object.Metadata.Namespace
	}
	return path + "/" + resource.Name + "/" + object.Metadata.Name
}

// discover waits for a kind, since a new CRD takes a moment to be served.
func (c *Cluster) discover(t testing.TB, apiVersion, kind string) (found apiResource) {
	t.Helper()
	await(t, apiVersion+" "+kind+" to be served", func() error {
		var group struct{ Resources []apiResource }
		if err := c.get(groupPath(apiVersion), &group); err != nil {
			return err
		}
		for _, found = range group.Resources {
			if found.Kind == kind && !strings.Contains(found.Name, "/") {
				return nil
			}
		}
		return errors.New("the group has no such kind")
	})
	return found
}

func (c *Cluster) get(path string, result any) error {
	reply, err := c.request(http.MethodGet, path, "", nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(reply, result)
}

func (c *Cluster) request(method, path, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequest(method, c.url()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", contentType)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, reply)
		if response.StatusCode >= http.StatusInternalServerError || response.StatusCode == http.StatusTooManyRequests {
			err = fmt.Errorf("%w: %w", errServerSide, err)
		}
	}
	return reply, err
}
