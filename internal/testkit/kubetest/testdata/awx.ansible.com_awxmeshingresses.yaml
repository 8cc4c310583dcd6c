# Just enough of AWXMeshIngress for tests: any content is accepted.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: awxmeshingresses.awx.ansible.com}
spec:
  group: awx.ansible.com
  names: {kind: AWXMeshIngress, plural: awxmeshingresses}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
