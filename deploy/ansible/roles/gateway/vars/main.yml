_meshgate_gateway_source: "{{ item.value | meshgate.meshgate.beside(inventory_dir | default('')) }}"
_meshgate_gateway_hosts: "{{ [meshgate_gateway_nodes] | flatten(skip_nulls=false) | map('string') | unique(case_sensitive=true) }}"
