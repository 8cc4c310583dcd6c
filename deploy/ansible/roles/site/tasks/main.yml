- name: Install and configure the site end
  when: meshgate_state == 'present'
  vars:
    _meshgate_unit: meshgate-connect
    _meshgate_given_flags: "{{ meshgate_site_flags }}"
  block:
    - ansible.builtin.import_tasks: node.yml
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: inspect}
    - ansible.builtin.import_tasks: wait.yml
      when: _meshgate.stale
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: install}

    - name: Check the flags and the node's certificates
      ansible.builtin.command: /usr/bin/meshgate connect --check
      environment: "{{ _meshgate_site_flags | meshgate.meshgate.variables }}"
      check_mode: false
      changed_when: false
      when: _meshgate_usable

    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: flags}
    - ansible.builtin.import_tasks: apply.yml
  always:
    - ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: clean}

- name: Run the doctor
  ansible.builtin.command:
    argv: [/usr/bin/meshgate, doctor, --receptor-config, "{{ meshgate_site_receptor_config }}"]
  check_mode: false
  changed_when: false
  when: meshgate_state == 'present' and _meshgate_usable and (_meshgate.running or not ansible_check_mode)

- ansible.builtin.import_tasks: remove.yml
  when: meshgate_state == 'absent'
