# What the chart knows of the config file, so that a mistake fails the rendering. Tests hold it to the real parser.
#
# A key is a `block` or `blocks` (a list of them), described under its own path, or one of the kinds below.
# `list` allows several values, and `required` refuses its absence.
blocks:
  "":
    listeners: blocks
    routes: blocks
    tunnel: block
    timeouts: block
    limits: block
    nodes: blocks
    awx: block
  listeners[]:
    address: address required
    protocol: listener_protocol
    accept_proxy_from: network list
    trust_forwarded_from: network list
    congestion_control: congestion_control
  routes[]:
    host: host required
    backends: backend list required
    balance: balance
    allow_from: network list
    send_proxy: proxy_version
    mesh: boolean
    relay: block
  routes[].relay:
    cert: path
    key: path
    client_ca: path
    allow_nodes: text list
    deny_nodes: text list
    allow_unauthenticated: boolean
    backend_protocol: backend_protocol
    backend_server_name: host
    backend_ca: path
    backend_cert: path
    backend_key: path
  tunnel:
    address: address
    cert: path required
    key: path required
    client_ca: path required
  timeouts:
    hello: positive_duration
    dial: positive_duration
    backend_wait: duration
    backend_reply: positive_duration
    idle: positive_duration
    half_close: positive_duration
    unresponsive: long_duration
    resume: positive_duration
    drain: duration
    transfer_drain: duration
  limits:
    max_connections: count
    max_connections_per_source: count
    new_connections_per_source: count
    max_buffer_memory: size
  nodes[]:
    name: text required
    from: network list
  awx:
    url: text required
    token_file: path required
    ca: path
    interval: long_duration
    hops: text list

# A value must match `pattern` whole, in any letter case, and must not match `except`. No pattern may refuse what
# meshgate takes. PORT, OCTET, IPV4, IPV6 and NAME stand for the parts at the end.
kinds:
  text: {want: some text, pattern: '.+'}
  path: {want: the path of a file, pattern: '[^\n]+', except: '.*-----BEGIN.*'}
  boolean: {want: true or false, pattern: 'true|t|yes|y|on|1|false|f|no|n|off|0'}
  count: {want: a whole number, pattern: '\+?((\d+|\d{1,3}([,_ ]\d{3})+)(\.00?)?|\d(\.\d+)?e\+?\d+)'}
  size: {want: 'a size of 1MiB or more, such as 256MiB', pattern: '(\d+\.?\d*|\.\d+)(e\+?\d+)?\s*([kmgt]i?)?b?', except: '(?i)[1-9]\d{0,5}\s*b?|[1-9]\d{0,2}\s*ki?b?'}
  duration:
    want: "a duration such as 500ms, 30s or 5m"
    pattern: &duration '[+-]?[0.]+|(\s*(\d+\.?\d*|\.\d+)\s*([nuµm]?s|msec|(milli)?seconds?|secs?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*)+'
  positive_duration: {want: 'a duration above zero, such as 500ms, 30s or 5m', pattern: *duration, except: '[^1-9]*'}
  long_duration: {want: a duration of 1s or more, pattern: *duration, except: '[^1-9]*|\d{1,3}\s*[nuµm]s|0?\.\d+\s*s'}
  network: {want: an IP address or a network such as 10.0.0.0/8, pattern: '\[?IPV4\]?|IPV4/(3[0-2]|[12]?\d)|\[?IPV6\]?|IPV6/(12[0-8]|1[01]\d|\d?\d)'}
  host: {want: 'a name, a wildcard or an IP address', pattern: '((wss?|https?|tls|tcp)://)?(\*|(\*\.)?NAME|\[?IPV6(%[^\]]+)?\]?)(:PORT)?/?'}
  backend: {want: a host or host:port, pattern: '((wss?|https?|tls|tcp)://)?(NAME|\[?IPV6(%[^\]]+)?\]?)(:PORT)?/?', except: '(\w+://)?([^:]*|\[.*\]):0+/?'}
  address: {want: 'an address such as ":8443"', pattern: '((wss?|https?|tls|tcp)://)?((\*|NAME|\[IPV6(%[^\]]+)?\])?:)?PORT/?'}
  congestion_control: {want: 'auto, system or a name such as bbr', pattern: '[a-z0-9_-]{1,15}'}
  listener_protocol: {want: tls or ws, pattern: 'tls|ws'}
  backend_protocol: {want: 'wss, ws, tls or tcp', pattern: 'wss|ws|tls|tcp'}
  balance: {want: failover or least_connections, pattern: 'failover|least[-_ ]connections'}
  proxy_version: {want: 'v1, v2 or none', pattern: 'v?[12]|none|off|no|false|0'}

parts:
  - [PORT, '0*(6553[0-5]|655[0-2]\d|65[0-4]\d\d|6[0-4]\d{3}|[1-5]?\d{1,4})']
  - [IPV4, '(OCTET\.){3}OCTET']
  - [OCTET, '(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)']
  - [IPV6, '[\da-f]*:[\da-f]*:[\da-f:.]*']
  - [NAME, '[-\w[:^ascii:]]+(\.[-\w[:^ascii:]]+)*\.?']
