# The sidecar of the AWXMeshIngress "mesh" holds resumable links, and the chart's pods only pass them on.
# Add that sidecar with deploy/sidecar/resumable.json.
sidecars: [mesh]
