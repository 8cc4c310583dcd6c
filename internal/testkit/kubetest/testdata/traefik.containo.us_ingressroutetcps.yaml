# Just enough of IngressRouteTCP for tests: any content is accepted.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ingressroutetcps.traefik.containo.us}
spec:
  group: traefik.containo.us
  names: {kind: IngressRouteTCP, plural: ingressroutetcps}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
