listeners:
  - address: ":443"
    accept_proxy_from: [10.0.0.0/24]
