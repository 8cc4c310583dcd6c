tunnel:
  address: ":443"
  cert: gateway.crt       # from the mesh CA, with the name that sites dial
  key: gateway.key
  client_ca: mesh-ca.crt  # any certificate from this CA may open a tunnel
