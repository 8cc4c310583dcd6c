apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: awx

images:
  - name: registry.example.com/meshgate
    newName: registry.example.com/meshgate  # where you pushed it

resources:
  - meshgate.yaml
