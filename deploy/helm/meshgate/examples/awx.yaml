# Shows AWX's view of each node beside its link. Put a read-only token in a Secret first:
#
#   kubectl -n awx create secret generic meshgate-awx --from-file=token=awx.token
#
# For an https URL with a private CA, add --from-file=ca.crt=awx-ca.crt, and the line below.
certificates:
  awx: {secretName: meshgate-awx}

config:
  awx:
    url: http://awx-service.awx.svc  # the operator's Service for the AWX named "awx"
    token_file: /etc/meshgate/certs/awx/token
    # ca: /etc/meshgate/certs/awx/ca.crt
