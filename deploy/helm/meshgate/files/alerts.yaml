groups:
  - name: meshgate
    rules:
      - alert: MeshgateHopDown
        expr: meshgate_backend_up == 0 unless on (job, instance, route) meshgate_route_not_mesh
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.backend }}Hop {{ . }}{{ else }}The hop{{ end }} of route {{ $labels.route }} is down"
          description: >-
            The gateway cannot dial it, or gets no answer. `meshgate status` shows the error.
            Start the hop, or correct the route's backend.

      # Links that a hop drops together count here, and not against their nodes.
      - alert: MeshgateHopFlapping
        expr: max by (job, namespace, backend) (meshgate_backend_recent_drops) >= 3
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Hop {{ $labels.backend }} has dropped its links {{ $value }} times in 10 minutes"
          description: >-
            Each time fails any upload under way. Find out why the hop restarts.

      # A held peer is refused after backend_wait and redials up to 20 s later,
      # so the gauge dips to zero during an outage.
      - alert: MeshgatePeersHeld
        expr: max_over_time(meshgate_connections_held[1m]) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Peers wait for a backend on route {{ $labels.route }}"
          description: >-
            No backend of the route is up, so its nodes are cut off from the mesh.
            `meshgate status --state held` lists them.

      # One refused node redials every 20 s, which is 30 times in 10 minutes.
      # The reasons that port scanners cause have a higher bar.
      - alert: MeshgateRefusalsRising
        expr: |-
          increase(meshgate_connections_closed_total{reason=~"bad_proxy_header|no_route|denied|over_limit|no_backend|backend_silent|bad_certificate|node_mismatch|node_denied|duplicate_node|protocol_error"}[10m]) > 10
          unless on (job, instance, route) meshgate_route_not_mesh
          or
          increase(meshgate_connections_closed_total{reason=~"not_tls|bad_hello|hello_timeout"}[10m]) > 25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Peers keep being refused: {{ $labels.reason }}"
          description: >-
            `meshgate status` shows who was refused, and the fix.

      # A refused site redials every 4 s. Scanners count as "failed".
      - alert: MeshgateTunnelsRefused
        expr: increase(meshgate_tunnel_handshakes_total{result=~"bad_certificate|over_limit"}[5m]) > 10
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Tunnels keep being refused: {{ $labels.result }}"
          description: >-
            The site's nodes may be cut off from the mesh.
            `meshgate status` shows which site, and the fix.

      # Mesh links last for days. A hop's restart ends each of them once, which
      # leaves the 5-minute window before the alert is due.
      - alert: MeshgateRedialLoop
        expr: |-
          sum without (reason) (increase(meshgate_connections_closed_total{route!="",reason=~"peer_closed|peer_reset|backend_closed|backend_reset|replaced"}[5m])) > 10
          unless on (job, instance, route) meshgate_route_not_mesh
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Peers of route {{ $labels.route }} keep redialling"
          description: >-
            Connections get in and soon end, as with a wrong CA, an expired certificate
            or two nodes with one ID. Find the peer in the "connection closed" log lines,
            and run `meshgate doctor` on it.

      # The replicas of a release share a job, and a node needs only one of them.
      # AWX gives a node up after two minutes.
      - alert: MeshgateNodeAbsent
        expr: |-
          (
            max by (job, namespace, node) (meshgate_node_up) == 0
            or
            sum by (job, namespace, node) (meshgate_node_links) < max by (job, namespace, node) (meshgate_node_links_expected)
          )
          unless max by (job, namespace, node) (meshgate_node_failing) == 1
          unless max by (job, namespace, node) (meshgate_node_unknown) == 1
          unless min by (job, namespace, node) (meshgate_node_awx_enabled) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} is absent"
          description: >-
            No replica has its link, or that of another node at its address.
            `meshgate nodes --trouble` shows since when, and the last cause.

      # A gateway reports a failure for 90 s, even if another has the node by then.
      - alert: MeshgateNodeFailing
        expr: |-
          max by (job, namespace, node) (meshgate_node_failing) == 1
          unless min by (job, namespace, node) (meshgate_node_awx_enabled) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} dials, and gets no working link"
          description: >-
            `meshgate nodes --trouble` shows which side hangs up, and the likely fix.

      - alert: MeshgateNodeFlapping
        expr: |-
          sum by (job, namespace, node) (meshgate_node_recent_drops)
          >= 3 * clamp_min(sum by (job, namespace, node) (meshgate_node_links), 1)
          unless min by (job, namespace, node) (meshgate_node_awx_enabled) == 0
          unless sum by (job, namespace, node) (meshgate_node_recent_drops) < 3 * max by (job, namespace, node) (meshgate_node_links_expected)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Node {{ $labels.node }} has lost {{ $value }} links in 10 minutes"
          description: >-
            Each loss fails any upload under way. `meshgate nodes --trouble` shows the last cause.

      # AWX takes up to three minutes to notice a node that has come back.
      - alert: MeshgateNodeUnavailableInAWX
        expr: |-
          min by (job, namespace, node) (meshgate_node_awx_ready) == 0
          and max by (job, namespace, node) (meshgate_node_up + meshgate_node_unknown) > 0
          unless min by (job, namespace, node) (meshgate_node_awx_enabled) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "AWX cannot use node {{ $labels.node }}"
          description: >-
            It has a link, or may have one, but AWX sends it no jobs. `meshgate nodes --trouble` shows AWX's own error.

      - alert: MeshgateNodeUnknownToAWX
        expr: max by (job, namespace) (meshgate_nodes_unknown_to_awx) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Nodes that AWX does not know are in the mesh
          description: >-
            A node that is removed from AWX keeps its link. `meshgate nodes --trouble` names each one.
            Stop its Receptor, or list it in a relay's `deny_nodes`.

      - alert: MeshgateAWXUnreadable
        expr: min by (job, namespace) (meshgate_awx_up) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The gateway cannot read AWX
          description: >-
            Traffic is not affected, but what the gateway shows of AWX's nodes is out of date. `meshgate nodes` shows the error.

      - alert: MeshgateUnlistedNodesInTrouble
        expr: max by (job, namespace, trouble) (meshgate_nodes_unlisted) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Nodes that the configuration does not name are {{ $labels.trouble }}"
          description: >-
            `meshgate nodes --trouble` lists them. Name them under `nodes` to have an alert for each.

      - alert: MeshgateNodeCertificateExpiring
        expr: max by (job, namespace, node) (meshgate_node_certificate_expiry_timestamp_seconds) - time() < 14 * 24 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The certificate of node {{ $labels.node }} has under 14 days left"
          description: >-
            Renew it, and restart the node's Receptor between jobs.

      - alert: MeshgateNearConnectionLimit
        expr: meshgate_connections_admitted / (meshgate_connections_limit > 0) > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The gateway is at {{ $value | humanizePercentage }} of its connection limit"
          description: >-
            Peers past the limit are refused. Raise limits.max_connections or the
            descriptor limit, or add a replica.

      - alert: MeshgateCertificateExpiring
        expr: meshgate_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Certificate {{ $labels.file }} has under 14 days left"
          description: >-
            Replace the file. The gateway picks it up without dropping a connection.

      - alert: MeshgateReloadFailed
        expr: meshgate_config_last_reload_successful == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The gateway refused its new configuration"
          description: >-
            It runs on the last good one, and might not start again.
            `meshgate reload` prints the error.

      - alert: MeshgateInternalError
        expr: increase(meshgate_connections_closed_total{reason=~"internal_error"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A bug ended a connection on route {{ $labels.route }}"
          description: >-
            Other links are unharmed. Report the stack that is in the gateway's log.
