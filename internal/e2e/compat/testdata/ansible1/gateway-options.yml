argument_specs:
  main:
    short_description: Runs the meshgate gateway under systemd
    options:
      meshgate_package:
        description: A .deb or .rpm, as a path on the control node or a URL.
      meshgate_checksum:
        description: sha256:HEX, or sha256:URL of a SHA256SUMS file. A URL needs it.
      meshgate_state:
        description: Whether to install or to remove.
        choices: [present, absent]
      meshgate_gateway_config:
        description: The content of meshgate.yaml.
        type: dict
      meshgate_gateway_files:
        description: Keys and certificates, as their names in /etc/meshgate and their paths on the control node.
        type: dict
      meshgate_gateway_flags:
        description: Flags of meshgate serve, by name.
        type: dict
      meshgate_gateway_nodes:
        description: Inventory hosts to add to the config's nodes.
        type: list
        elements: str
