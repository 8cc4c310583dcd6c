package kube

import (
	"bytes"
	"cmp"
	"context"
	_ "embed" // for the manifests
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"text/template"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/meshgate/meshgate/internal/config"
)

const (
	clusterIP = "ClusterIP"
	// rangesAnnotation counts only where a Service has no loadBalancerSourceRanges.
	rangesAnnotation = "service.beta.kubernetes.io/load-balancer-source-ranges"
)

var serviceTypes = []string{clusterIP, "LoadBalancer", "NodePort"}

//go:embed sidecar.yaml.tmpl
var sidecarManifests string

// Sidecar puts meshgate into a hop's pod, or takes it out. A choice that
// is left out stays as it is, so that a second run undoes nothing unasked.
type Sidecar struct {
	// Name is that of the AWXMeshIngress. Namespace and Kubeconfig default to kubectl's.
	Name, Namespace, Kubeconfig string
	// Image defaults to that of the chart's pods in the namespace.
	Image     string
	Resumable *bool
	// ServiceType defaults to ClusterIP.
	ServiceType string
	// DryRun prints the changes, and makes none.
	DryRun bool

	source *Source
	hop    deployment
	// service is the sidecar's own, or nil.
	service *serviceObject
}

func (s *serviceObject) leadsToSidecar() bool {
	return slices.ContainsFunc(s.Spec.Ports, func(p servicePort) bool { return p.Target.name == component })
}

// sidecarValues fills in sidecarManifests.
type sidecarValues struct {
	Name, Namespace, Image, ServiceType, CAVolume string
	Resumable                                     bool
	Hosts                                         []string
	Allow                                         []netip.Prefix
	Admissions                                    []admission
	// Env and Resources are those of a sidecar that is already there, which may have been tuned.
	Env, Resources json.RawMessage
}

func (v *sidecarValues) render(name string) []byte {
	toJSON := func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	}
	manifests := template.Must(template.New("").Funcs(template.FuncMap{"json": toJSON}).Parse(sidecarManifests))
	var text bytes.Buffer
	if err := manifests.ExecuteTemplate(&text, name, v); err != nil {
		panic(err) // Only a mistake in the embedded text can fail.
	}
	return text.Bytes()
}

// pod returns the parts that the sidecar adds to the hop's pod.
func (v *sidecarValues) pod() (parts podSpec) {
	if err := yaml.Unmarshal(v.render("pod"), &parts); err != nil {
		panic(err) // Every value in the text is quoted.
	}
	return parts
}

// Prepare checks the choices and loads the credentials. It does not contact the cluster.
func (s *Sidecar) Prepare() (err error) {
	if !isLabel(s.Name) {
		return fmt.Errorf("%.100q is not the name of an AWXMeshIngress", s.Name)
	}
	if s.ServiceType != "" {
		i := slices.IndexFunc(serviceTypes, func(name string) bool { return strings.EqualFold(name, s.ServiceType) })
		if i < 0 {
			return fmt.Errorf("--service-type %.100q: choose among %s", s.ServiceType, strings.Join(serviceTypes, ", "))
		}
		s.ServiceType = serviceTypes[i]
	}
	if strings.ContainsFunc(s.Image, unicode.IsSpace) {
		return fmt.Errorf("--image %.300q: the name of an image has no spaces", s.Image)
	}
	flags := &config.Flags{Kubeconfig: s.Kubeconfig}
	if s.Namespace != "" {
		flags.Namespaces = []string{s.Namespace}
	}
	s.source, err = New(flags, nil)
	if err == nil {
		s.Namespace = cmp.Or(s.Namespace, s.source.client.namespace)
	}
	return err
}

// ownName is that of the sidecar's Service and policy.
func (s *Sidecar) ownName() string { return s.Name + "-" + component }

// Add adds the sidecar, or brings it in line with the options.
func (s *Sidecar) Add(ctx context.Context) error {
	values, err := s.readValues(ctx)
	if err != nil {
		return err
	}
	policy, err := s.policyChanges(ctx, values)
	if err != nil {
		return err
	}
	service := applying(serviceKind.resource, s.ownName(), values.render("service"))
	// Source ranges that someone wrote by hand make a conflict, so that ours never replace them.
	service.force = len(values.Allow) == 0 || s.service == nil || len(s.service.Spec.Ranges) == 0
	// The hop comes last, so that its new pod can be reached as soon as it starts.
	return s.carryOut(ctx, slices.Concat([]change{s.publishing("true")}, policy, []change{service, s.patchingHop(values.pod())}))
}

// publishing sets whether the hop's Service keeps a pod that is not ready. If it
// did not, a crash of the sidecar would keep control nodes from a healthy hop.
func (s *Sidecar) publishing(value string) change {
	body := `{"spec": {"publishNotReadyAddresses": ` + value + "}}\n"
	return change{resource: serviceKind.resource, name: s.Name, patch: types.MergePatchType, body: []byte(body)}
}

// Remove undoes [Sidecar.Add]. It also clears what a deleted hop has left behind.
func (s *Sidecar) Remove(ctx context.Context) error {
	hopErr := s.get(ctx, deploymentResource, s.Name, &s.hop)
	if err := cmp.Or(unlessNotFound(hopErr), unlessNotFound(s.get(ctx, serviceKind.resource, s.ownName(), &s.service))); err != nil {
		return err
	}
	own, _, err := s.readPolicies(ctx)
	if err != nil {
		return err
	}
	var changes []change
	if s.service != nil && s.service.leadsToSidecar() {
		changes = append(changes, change{resource: serviceKind.resource, name: s.ownName()})
	}
	if own.managed() {
		changes = append(changes, change{resource: policyResource, name: s.ownName()})
	}
	if named(s.hop.pod().Volumes, runVolume) != nil {
		changes = append(changes, s.patchingHop(podSpec{}))
	}
	if len(changes) > 0 {
		// This comes first, as a run that is cut short is finished only while something else is left.
		if !apierrors.IsNotFound(s.get(ctx, serviceKind.resource, s.Name, &header{})) {
			changes = slices.Insert(changes, 0, s.publishing("null"))
		}
		return s.carryOut(ctx, changes)
	}
	if hopErr != nil {
		return fmt.Errorf("namespace %s has no such hop: %w", s.Namespace, hopErr)
	}
	note("The hop %s has no sidecar.", s.Name)
	return nil
}

func unlessNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// readValues settles what the sidecar should be, from the options and the cluster.
func (s *Sidecar) readValues(ctx context.Context) (*sidecarValues, error) {
	name := s.Name
	var mesh meshIngress
	if err := s.get(ctx, meshResource, name, &mesh); err != nil && s.get(ctx, controllerMeshResource, name, &mesh) != nil {
		return nil, fmt.Errorf("read the AWXMeshIngress %s in namespace %s: %w", name, s.Namespace, err)
	}
	if err := s.get(ctx, deploymentResource, name, &s.hop); err != nil {
		return nil, fmt.Errorf("read the hop, which the AWX operator makes: %w", err)
	}
	if err := unlessNotFound(s.get(ctx, serviceKind.resource, s.ownName(), &s.service)); err != nil {
		return nil, err
	}

	v := &sidecarValues{Name: name, Namespace: s.Namespace, Image: s.Image, ServiceType: s.ServiceType}
	if s.service != nil {
		if !s.service.leadsToSidecar() {
			return nil, fmt.Errorf("the Service %s exists, and does not lead to a sidecar: rename it", s.ownName())
		}
		v.ServiceType = cmp.Or(v.ServiceType, s.service.Spec.Type)
	}
	v.ServiceType = cmp.Or(v.ServiceType, clusterIP)
	if err := v.takeOver(s.hop.pod()); err != nil {
		return nil, err
	}
	if s.Resumable != nil {
		v.Resumable = *s.Resumable
	}
	return v, errors.Join(s.findImage(ctx, v), s.findCertificate(ctx, v, &mesh), s.findAllowList(ctx, v))
}

// takeOver keeps the choices of a sidecar that is already there. Arguments or
// mounts that are not ours may hold rules, which replacing them would lift.
func (v *sidecarValues) takeOver(pod *podSpec) error {
	current := named(pod.Containers, component)
	if current == nil {
		return nil
	}
	if issuer := named(pod.InitContainers, initContainer); issuer != nil {
		v.Resumable = true
		for _, arg := range issuer.Args {
			if host, ok := strings.CutPrefix(arg, "--host="); ok {
				v.Hosts = append(v.Hosts, host)
			}
		}
	}
	if ours := v.pod().Containers[0]; !slices.Equal(current.Args, ours.Args) || !slices.Equal(current.Mounts, ours.Mounts) {
		return errors.New("the sidecar's args or volumeMounts were changed by hand, and would be lost: " +
			"change it with kubectl, or move the flags into its MESHGATE_ variables, which are kept")
	}
	v.Image = cmp.Or(v.Image, current.Image)
	v.Env, v.Resources = current.Env, current.Resources
	return nil
}

func (s *Sidecar) findImage(ctx context.Context, v *sidecarValues) error {
	if v.Image != "" {
		return nil
	}
	var workloads struct{ Items []deployment }
	for _, resource := range []schema.GroupVersionResource{deploymentResource, daemonSetResource} {
		if err := s.get(ctx, resource, "", &workloads); err != nil {
			return fmt.Errorf("give --image, as the chart's could not be read: %w", err)
		}
		for _, workload := range workloads.Items {
			gateway := named(workload.pod().Containers, component)
			if gateway != nil && workload.Labels[gatewayLabel] != "" {
				v.Image = gateway.Image
				return s.hop.pod().mayPullAs(workload.pod())
			}
		}
	}
	return fmt.Errorf("give --image: namespace %s has no pods of the chart to take it from", v.Namespace)
}

// findCertificate finds what the init container issues the sidecar's certificate for, and from.
func (s *Sidecar) findCertificate(ctx context.Context, v *sidecarValues, mesh *meshIngress) error {
	if !v.Resumable {
		return nil
	}
	v.CAVolume = s.hop.pod().caVolume()
	if v.CAVolume == "" {
		return fmt.Errorf("--resumable needs the mesh CA, and the hop's pod has no volume of a Secret named *%s", caSuffix)
	}
	hosts := mesh.hosts(&object{})
	if mesh.Spec.Hostname == "" { // As on OpenShift, where the name may be in the Route alone.
		cluster, err := s.readCluster(ctx)
		if err != nil {
			return err
		}
		hosts = append(hosts, cluster.hostsOf(objectName{v.Namespace, v.Name})...)
	}
	// Sites may dial the names that the certificate has already.
	v.Hosts = append(v.Hosts, slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(v.Hosts, host) })...)
	if len(v.Hosts) == 0 {
		return errors.New("--resumable needs the name that sites dial: set spec.external_hostname of the AWXMeshIngress to a valid one")
	}
	return nil
}

// findAllowList carries the hop's restrictions over to a Service that peers reach
// directly. Those of a ClusterIP come through a gateway, which enforces them.
func (s *Sidecar) findAllowList(ctx context.Context, v *sidecarValues) error {
	if v.ServiceType == clusterIP {
		return nil
	}
	cluster, err := s.readCluster(ctx)
	if err != nil {
		return err
	}
	limit := cluster.restrictionOn(objectName{v.Namespace, v.Name}, objectName{v.Namespace, s.ownName()})
	if v.ServiceType == "NodePort" && len(limit.allow) > 0 {
		limit = unenforceable("it has an allow list")
	}
	if limit.obstacle != "" {
		return fmt.Errorf("a %s would lead around a restriction on the hop, so use a ClusterIP: %s", v.ServiceType, limit.obstacle)
	}
	if len(limit.allow) > 0 && s.service != nil && s.service.Annotations[rangesAnnotation] != "" {
		return fmt.Errorf("the hop's allow list would override the annotation %s of the Service %s: keep the list on the hop alone",
			rangesAnnotation, s.ownName())
	}
	v.Allow = limit.allow
	return nil
}

func (s *Sidecar) readCluster(ctx context.Context) (*snapshot, error) {
	cluster, err := s.source.readOnce(ctx)
	if unread := s.source.feedsIn(forbidden); len(unread) > 0 {
		err = fmt.Errorf("the hop's names and allow lists cannot be known, as listing %s is forbidden", unread[0])
	}
	return cluster, err
}
