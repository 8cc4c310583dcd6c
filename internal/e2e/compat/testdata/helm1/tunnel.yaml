# The QUIC tunnel on UDP 443, beside TCP 443 on the same load balancer. The Secret meshgate-tunnel
# holds a certificate and key issued by the mesh CA.
ports:
  tunnel:
    enabled: true

certificates:
  tunnel:
    secretName: meshgate-tunnel
  mesh-ca:
    secretName: awx-receptor-ca
    keys: [tls.crt]

config:
  tunnel:
    cert: /etc/meshgate/certs/tunnel/tls.crt
    key: /etc/meshgate/certs/tunnel/tls.key
    client_ca: /etc/meshgate/certs/mesh-ca/tls.crt

# A site whose address changes must reach the same pod again, and load balancers choose by address.
replicaCount: 1
