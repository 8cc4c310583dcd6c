# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a hop that stays down, beside one that only blinks
    interval: 1m
    input_series:
      - series: meshgate_backend_up{route="mesh",backend="hop-a:27199"}
        values: 1 0 0 0
      - series: meshgate_backend_up{route="mesh",backend="hop-b:27199"}
        values: 1 1 0 1
    alert_rule_test:
      - alertname: MeshgateHopDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, route: mesh, backend: "hop-a:27199"}
            exp_annotations:
              summary: Hop hop-a:27199 of route mesh is down
              description: >-
                The gateway cannot dial it, or gets no answer. `meshgate status` shows the error.
                Start the hop, or correct the route's backend.

  - name: a route that is not a mesh
    interval: 1m
    input_series:
      - {series: 'meshgate_route_not_mesh{route="*"}', values: 1+0x30}
      - {series: 'meshgate_backend_up{route="*",backend="ui:443"}', values: 0+0x30}
      - {series: 'meshgate_connections_closed_total{route="*",reason="peer_closed"}', values: 0+100x30}
      - {series: 'meshgate_connections_closed_total{route="*",reason="no_backend"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: MeshgateHopDown, eval_time: 30m, exp_alerts: []}
      - {alertname: MeshgateRedialLoop, eval_time: 30m, exp_alerts: []}
      - {alertname: MeshgateRefusalsRising, eval_time: 30m, exp_alerts: []}

  - name: a hop that is scaled to zero
    interval: 1m
    input_series:
      - {series: 'meshgate_backend_up{route="mesh"}', values: 0 0 0}
    alert_rule_test:
      - alertname: MeshgateHopDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, route: mesh}
            exp_annotations:
              summary: The hop of route mesh is down
              description: >-
                The gateway cannot dial it, or gets no answer. `meshgate status` shows the error.
                Start the hop, or correct the route's backend.

  - name: peers held between redials, beside a hop's quick restart
    interval: 15s
    input_series:
      - series: meshgate_connections_held{route="outage"}
        values: 0 1 1 0 0 1 1 0 0 1 1 0 0 1 1 0 0
      - series: meshgate_connections_held{route="restart"}
        values: 0 0 0 0 0 0 0 0 9 9 0 0 0 0 0 0 0
    promql_expr_test:
      - expr: count by (alertname, route) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="MeshgatePeersHeld",route="outage"}', value: 1}

  - name: one node refused again and again, beside a scanner and a single mistake
    interval: 1m
    input_series:
      - series: meshgate_connections_closed_total{route="mesh",reason="denied"}
        values: 0+3x20
      - series: meshgate_connections_closed_total{reason="not_tls"}
        values: 0+2x20
      - series: meshgate_connections_closed_total{reason="no_route"}
        values: 0 2+0x19
      - series: meshgate_connections_closed_total{reason="probe"}
        values: 0+60x20
    promql_expr_test:
      - expr: count by (alertname, reason) (ALERTS)
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MeshgateRefusalsRising",reason="denied"}', value: 1}

  - name: one site refused again and again, beside a scanner and a short burst
    interval: 1m
    input_series:
      - series: meshgate_tunnel_handshakes_total{result="bad_certificate"}
        values: 0+15x20
      - series: meshgate_tunnel_handshakes_total{result="failed"}
        values: 0+60x20
      - series: meshgate_tunnel_handshakes_total{result="over_limit"}
        values: 0 0 0 0 500+0x16
    promql_expr_test:
      - expr: count by (alertname, result) (max_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MeshgateTunnelsRefused",result="bad_certificate"}', value: 1}

  - name: one node in a redial loop, beside a thousand that redial once
    interval: 1m
    input_series:
      - series: meshgate_connections_closed_total{route="loop",reason="backend_closed"}
        values: 0+3x20
      - series: meshgate_connections_closed_total{route="restart",reason="backend_closed"}
        values: 0 0 0 0 1000+0x16
    promql_expr_test:
      - expr: count by (alertname, route) (max_over_time(ALERTS{alertstate="firing"}[20m]))
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="MeshgateRedialLoop",route="loop"}', value: 1}

  - name: gauges on either side of their thresholds
    interval: 1m
    input_series:
      - {series: 'meshgate_connections_admitted{instance="bad"}', values: 81+0x15}
      - {series: 'meshgate_connections_admitted{instance="good"}', values: 80+0x15}
      - {series: 'meshgate_connections_limit{instance="bad"}', values: 100+0x15}
      - {series: 'meshgate_connections_limit{instance="good"}', values: 100+0x15}
      - {series: 'meshgate_certificate_expiry_timestamp_seconds{instance="bad",file="a.crt"}', values: 1123200+0x15} # 13 days
      - {series: 'meshgate_certificate_expiry_timestamp_seconds{instance="good",file="a.crt"}', values: 1296000+0x15} # 15 days
      - {series: 'meshgate_config_last_reload_successful{instance="bad"}', values: 1 0+0x14}
      - {series: 'meshgate_config_last_reload_successful{instance="good"}', values: 1 0 0 1+0x12}
      - {series: 'meshgate_connections_closed_total{instance="bad",reason="internal_error"}', values: 0+0x9 1+0x5}
      - {series: 'meshgate_connections_closed_total{instance="good",reason="internal_error"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MeshgateNearConnectionLimit",instance="bad"}', value: 1}
          - {labels: '{alertname="MeshgateCertificateExpiring",instance="bad"}', value: 1}
          - {labels: '{alertname="MeshgateReloadFailed",instance="bad"}', value: 1}
          - {labels: '{alertname="MeshgateInternalError",instance="bad"}', value: 1}

  - name: nodes over two replicas
    interval: 1m
    input_series:
      - {series: 'meshgate_node_up{job="gw",instance="a",node="on-one"}', values: 1+0x15}
      - {series: 'meshgate_node_up{job="gw",instance="b",node="on-one"}', values: 0+0x15}
      - {series: 'meshgate_node_up{job="gw",instance="a",node="gone"}', values: 0+0x15}
      - {series: 'meshgate_node_up{job="gw",instance="b",node="gone"}', values: 0+0x15}
      - {series: 'meshgate_node_up{job="gw",instance="a",node="moved"}', values: 1 1 0+0x13}
      - {series: 'meshgate_node_up{job="gw",instance="b",node="moved"}', values: 0 0 0 1+0x12}
      - {series: 'meshgate_node_up{job="gw",instance="a",node="refused"}', values: 0+0x15}
      - {series: 'meshgate_node_up{job="gw",instance="b",node="refused"}', values: 0+0x15}
      - {series: 'meshgate_node_failing{job="gw",instance="a",node="refused"}', values: 0+0x15}
      - {series: 'meshgate_node_failing{job="gw",instance="b",node="refused"}', values: 1+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="a",node="nat-whole"}', values: 1+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="b",node="nat-whole"}', values: 1+0x15}
      - {series: 'meshgate_node_links_expected{job="gw",instance="a",node="nat-whole"}', values: 2+0x15}
      - {series: 'meshgate_node_links_expected{job="gw",instance="b",node="nat-whole"}', values: 2+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="a",node="nat-short"}', values: 1+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="b",node="nat-short"}', values: 0+0x15}
      - {series: 'meshgate_node_links_expected{job="gw",instance="a",node="nat-short"}', values: 2+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="a",node="flaps"}', values: 1+0x15}
      - {series: 'meshgate_node_links{job="gw",instance="b",node="flaps"}', values: 0+0x15}
      - {series: 'meshgate_node_recent_drops{job="gw",instance="a",node="flaps"}', values: 2+0x15}
      - {series: 'meshgate_node_recent_drops{job="gw",instance="b",node="flaps"}', values: 1+0x15}
      - {series: 'meshgate_node_recent_drops{job="gw",instance="a",node="nat-whole"}', values: 2+0x15}
      - {series: 'meshgate_node_recent_drops{job="gw",instance="b",node="nat-whole"}', values: 2+0x15}
      - {series: 'meshgate_node_recent_drops{job="gw",instance="a",node="nat-short"}', values: 4+0x15}
      - {series: 'meshgate_backend_recent_drops{job="gw",instance="a",backend="restarts:27199"}', values: 3+0x15}
      - {series: 'meshgate_backend_recent_drops{job="gw",instance="b",backend="restarts:27199"}', values: 3+0x15}
      - {series: 'meshgate_backend_recent_drops{job="gw",instance="a",backend="twice:27199"}', values: 2+0x15}
      - {series: 'meshgate_backend_recent_drops{job="gw",instance="b",backend="twice:27199"}', values: 2+0x15}
      - {series: 'meshgate_node_certificate_expiry_timestamp_seconds{job="gw",instance="a",node="old"}', values: 1123200+0x15}
      - {series: 'meshgate_node_certificate_expiry_timestamp_seconds{job="gw",instance="a",node="renewed"}', values: 1123200+0x15}
      - {series: 'meshgate_node_certificate_expiry_timestamp_seconds{job="gw",instance="b",node="renewed"}', values: 9000000+0x15}
      - {series: 'meshgate_nodes_unlisted{job="gw",trouble="failing"}', values: 1+0x15}
      - {series: 'meshgate_nodes_unlisted{job="gw",trouble="flapping"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, node, trouble) (max_over_time(ALERTS{alertstate="firing"}[15m]))
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MeshgateNodeAbsent",node="gone"}', value: 1}
          - {labels: '{alertname="MeshgateNodeAbsent",node="nat-short"}', value: 1}
          - {labels: '{alertname="MeshgateNodeFailing",node="refused"}', value: 1}
          - {labels: '{alertname="MeshgateNodeFlapping",node="flaps"}', value: 1}
          - {labels: '{alertname="MeshgateHopFlapping"}', value: 1}
          - {labels: '{alertname="MeshgateNodeCertificateExpiring",node="old"}', value: 1}
          - {labels: '{alertname="MeshgateUnlistedNodesInTrouble",trouble="failing"}', value: 1}

  - name: nodes as AWX sees them, on two replicas
    interval: 1m
    input_series:
      # This one is connected to the first replica, and its work command is missing.
      - {series: 'meshgate_node_up{instance="a",node="broken"}', values: 1+0x9}
      - {series: 'meshgate_node_up{instance="b",node="broken"}', values: 0+0x9}
      - {series: 'meshgate_node_unknown{instance="a",node="broken"}', values: 0+0x9}
      - {series: 'meshgate_node_unknown{instance="b",node="broken"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_ready{instance="a",node="broken"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_enabled{instance="a",node="broken"}', values: 1+0x9}
      # These two may be behind the first replica's nameless link, so AWX's word decides.
      - {series: 'meshgate_node_up{instance="a",node="nat-ready"}', values: 0+0x9}
      - {series: 'meshgate_node_up{instance="b",node="nat-ready"}', values: 0+0x9}
      - {series: 'meshgate_node_unknown{instance="a",node="nat-ready"}', values: 1+0x9}
      - {series: 'meshgate_node_unknown{instance="b",node="nat-ready"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_ready{instance="a",node="nat-ready"}', values: 1+0x9}
      - {series: 'meshgate_node_up{instance="a",node="nat-lost"}', values: 0+0x9}
      - {series: 'meshgate_node_unknown{instance="a",node="nat-lost"}', values: 1+0x9}
      - {series: 'meshgate_node_awx_ready{instance="a",node="nat-lost"}', values: 0+0x9}
      - {series: 'meshgate_node_up{instance="a",node="stopped"}', values: 0+0x9}
      - {series: 'meshgate_node_unknown{instance="a",node="stopped"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_ready{instance="a",node="stopped"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_enabled{instance="a",node="stopped"}', values: 1+0x9}
      # This one is disabled, and goes from unavailable to failing to absent.
      - {series: 'meshgate_node_up{instance="a",node="disabled"}', values: 1 1 1 1 0 0 0 0 0 0}
      - {series: 'meshgate_node_failing{instance="a",node="disabled"}', values: 0 0 0 0 1 1 1 0 0 0}
      - {series: 'meshgate_node_links{instance="a",node="disabled"}', values: 0+0x9}
      - {series: 'meshgate_node_recent_drops{instance="a",node="disabled"}', values: 5+0x9}
      - {series: 'meshgate_node_unknown{instance="a",node="disabled"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_ready{instance="a",node="disabled"}', values: 0+0x9}
      - {series: 'meshgate_node_awx_enabled{instance="a",node="disabled"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: MeshgateNodeUnavailableInAWX, eval_time: 2m, exp_alerts: []}
      - alertname: MeshgateNodeUnavailableInAWX
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, node: broken}
            exp_annotations:
              summary: AWX cannot use node broken
              description: &unavailable >-
                It has a link, or may have one, but AWX sends it no jobs. `meshgate nodes --trouble` shows AWX's own error.
          - exp_labels: {severity: critical, node: nat-lost}
            exp_annotations: {summary: AWX cannot use node nat-lost, description: *unavailable}
      - {alertname: MeshgateNodeFailing, eval_time: 6m, exp_alerts: []}
      - {alertname: MeshgateNodeFlapping, eval_time: 6m, exp_alerts: []}
      - alertname: MeshgateNodeAbsent
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, node: stopped}
            exp_annotations:
              summary: Node stopped is absent
              description: >-
                No replica has its link, or that of another node at its address.
                `meshgate nodes --trouble` shows since when, and the last cause.

  - name: a removed node stays, and AWX restarts and later goes for good
    interval: 1m
    input_series:
      - {series: meshgate_nodes_unknown_to_awx, values: 0 1+0x20}
      - {series: meshgate_awx_up, values: 0 0 0 0 1 0+0x20}
    alert_rule_test:
      - {alertname: MeshgateNodeUnknownToAWX, eval_time: 5m, exp_alerts: []}
      - alertname: MeshgateNodeUnknownToAWX
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Nodes that AWX does not know are in the mesh
              description: >-
                A node that is removed from AWX keeps its link. `meshgate nodes --trouble` names each one.
                Stop its Receptor, or list it in a relay's `deny_nodes`.
      - {alertname: MeshgateAWXUnreadable, eval_time: 14m, exp_alerts: []}
      - alertname: MeshgateAWXUnreadable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gateway cannot read AWX
              description: >-
                Traffic is not affected, but what the gateway shows of AWX's nodes is out of date. `meshgate nodes` shows the error.
