argument_specs:
  main:
    short_description: Runs meshgate connect beside a Receptor node
    options:
      meshgate_package:
        description: A .deb or .rpm, as a path on the control node or a URL.
      meshgate_checksum:
        description: sha256:HEX, or sha256:URL of a SHA256SUMS file. A URL needs it.
      meshgate_state:
        description: Whether to install or to remove.
        choices: [present, absent]
      meshgate_site_receptor_config:
        description: Receptor's config file, which is only read.
        type: path
      meshgate_site_name:
        description: The name in the peer's address that is to lead into the tunnel. The first TLS peer's unless given.
      meshgate_site_flags:
        description: Flags of meshgate connect, by name.
        type: dict
      meshgate_site_wait:
        description: Seconds to wait for uploads to end.
        type: int
