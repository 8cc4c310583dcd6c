apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: meshgate
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/meshgate.git  # your copy of this repository
    # Pin a tag or commit: a change to the pod template replaces the pods, and their peers redial.
    targetRevision: main
    path: deploy/helm/meshgate
    helm:
      releaseName: meshgate
      # valueFiles: [examples/openshift-infra.yaml]
      valuesObject:
        image:
          repository: registry.example.com/meshgate
        # Argo CD renders without seeing the cluster, so "auto" would never run the check.
        preflight: always
  destination:
    server: https://kubernetes.default.svc
    namespace: awx
  syncPolicy:
    automated:
      prune: true
      selfHeal: true
    syncOptions:
      # A client-side merge confuses TCP 443 with the tunnel's UDP 443.
      - ServerSideApply=true
