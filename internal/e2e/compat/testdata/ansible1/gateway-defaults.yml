meshgate_state: present
meshgate_gateway_config: {}
meshgate_gateway_files: {}
meshgate_gateway_flags: {}
meshgate_gateway_nodes: []
