- name: Install and configure the gateway
  when: meshgate_state == 'present'
  vars:
    _meshgate_unit: meshgate
    _meshgate_given_flags: "{{ meshgate_gateway_flags }}"
  block:
    # A file without the key would be refused in a reload, and an empty list cuts every link.
    - name: Check that there are routes
      ansible.builtin.assert:
        quiet: true
        that: "'routes' in meshgate_gateway_config or 'route' in meshgate_gateway_flags or 'kubernetes' in meshgate_gateway_flags"
        fail_msg: meshgate_gateway_config has no routes.
    - name: Check that the nodes are in the inventory
      ansible.builtin.assert:
        quiet: true
        that: not unknown
        fail_msg: "meshgate_gateway_nodes names hosts that are not in the inventory: {{ unknown | join(', ') }}"
      vars:
        unknown: "{{ _meshgate_gateway_hosts | reject('in', groups.all) | list }}"
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: inspect}
    # The package comes first: a new version reads the old config, but not the other way round.
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: install}
    - ansible.builtin.import_tasks: validate.yml
      when: _meshgate_usable
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: flags}
    - ansible.builtin.import_tasks: apply.yml
  always:
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: clean}

# The stop drains, and waits for transfers.
- ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: remove}
  when: meshgate_state == 'absent'
  vars:
    _meshgate_own_units: [meshgate.socket, meshgate.service]
    _meshgate_other_unit: meshgate-connect.service
    _meshgate_own_files: >-
      {{ ['/etc/default/meshgate'] + (['meshgate.yaml'] + meshgate_gateway_files | list) | map('regex_replace', '^', '/etc/meshgate/') | list }}
