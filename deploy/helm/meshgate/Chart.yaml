apiVersion: v2
name: meshgate
description: The way into an AWX Receptor mesh, for every kind of AWXMeshIngress
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [awx, receptor, ingress, tls-passthrough]
