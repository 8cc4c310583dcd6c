# OpenShift, on the nodes that are reserved for infrastructure.
nodeSelector:
  node-role.kubernetes.io/infra: ""
tolerations:
  - {key: infra, value: reserved, effect: NoSchedule}
  - {key: infra, value: reserved, effect: NoExecute}
