# The sidecar of the AWXMeshIngress "mesh" holds resumable links, and the chart's pods only pass them on.
# This is for a sidecar from deploy/sidecar/resumable.json. `meshgate sidecar add mesh --resumable` needs no values.
sidecars: [mesh]
