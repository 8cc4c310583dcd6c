- name: Check the flags' names and ports
  meshgate.meshgate.check_flags:
    command: "{{ {'meshgate': 'serve', 'meshgate-connect': 'connect'}[_meshgate_unit] }}"
    unit: "{{ _meshgate_unit }}"
    names: "{{ _meshgate_given_flags | list }}"
    addresses: "{{ _meshgate_given_flags | meshgate.meshgate.variables | dict2items | selectattr('key', 'search', '_LISTEN$') | map(attribute='value') | list }}"
  when: _meshgate_usable and _meshgate_given_flags | length > 0
