package kuberoutes

import (
	"fmt"
	"net/netip"
	"strings"
)

// The objects here have the shape that the AWX operator gives them. Each is
// named after its hop, and serves hostOf(name).

func hostOf(name string) string { return name + ".mesh.test" }

func meshIngress(name, spec string) string {
	return fmt.Sprintf(`
---
apiVersion: awx.ansible.com/v1alpha1
kind: AWXMeshIngress
metadata:
  name: %s
spec: {deployment_name: awx, %s}`, name, spec)
}

func namedMeshIngress(name, ingressType string) string {
	return meshIngress(name, "ingress_type: "+ingressType+", external_hostname: "+hostOf(name))
}

func hopService(name string) string {
	return fmt.Sprintf(`
---
apiVersion: v1
kind: Service
metadata:
  name: %[1]s
spec:
  type: ClusterIP
  ports: [{name: ws, port: 27199, targetPort: 27199}]
  selector: {app.kubernetes.io/name: %[1]s}`, name)
}

func endpointSlice(name, address string, ready bool) string {
	pod := netip.MustParseAddrPort(address)
	return fmt.Sprintf(`
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: %[1]s-x7k2p
  labels: {kubernetes.io/service-name: %[1]s}
addressType: IPv4
ports: [{name: ws, port: %[3]d, protocol: TCP}]
endpoints: [{addresses: [%[2]s], conditions: {ready: %[4]t}}]`, name, pod.Addr(), pod.Port(), ready)
}

func ingress(name, class string) string {
	return fmt.Sprintf(`
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: %[1]s
spec:
  ingressClassName: %[3]s
  rules:
    - host: %[2]s
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: %[1]s, port: {number: 27199}}}}]`, name, hostOf(name), class)
}

func nginxIngress(name string) string {
	return annotated(ingress(name, "nginx"), `nginx.ingress.kubernetes.io/ssl-passthrough: "true"`)
}

func ingressRouteTCP(name, group string) string {
	return fmt.Sprintf(`
---
apiVersion: %[3]s/v1alpha1
kind: IngressRouteTCP
metadata:
  name: %[1]s
spec:
  entryPoints: [websecure]
  routes:
    - match: %[2]s
      services: [{name: %[1]s, port: 27199}]
  tls: {passthrough: true}`, name, "HostSNI(`"+hostOf(name)+"`)", group)
}

// route has its host in routeStatus alone, as OpenShift may leave it.
func route(name string) string {
	return fmt.Sprintf(`
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: %[1]s
spec:
  port: {targetPort: ws}
  tls: {insecureEdgeTerminationPolicy: None, termination: passthrough}
  to: {kind: Service, name: %[1]s, weight: 100}
  wildcardPolicy: None`, name)
}

func routeStatus(name string) string {
	return fmt.Sprintf("{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: %s}, status: {ingress: [{host: %s}]}}", name, hostOf(name))
}

func annotated(manifest, annotation string) string {
	return strings.Replace(manifest, "metadata:\n", "metadata:\n  annotations: {"+annotation+"}\n", 1)
}
