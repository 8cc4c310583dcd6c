# Just enough of AutomationControllerMeshIngress for tests: any content is accepted.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: automationcontrollermeshingresses.automationcontroller.ansible.com}
spec:
  group: automationcontroller.ansible.com
  names: {kind: AutomationControllerMeshIngress, plural: automationcontrollermeshingresses}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
