# The gateway reloads a file as soon as it changes, so all is first tried together in a copy of its folder.
- name: Validate a draft
  check_mode: false
  diff: false
  block:
    - name: Copy the present files, for the draft and for a rollback
      ansible.builtin.shell: |
        set -e
        cp -RL /etc/meshgate draft
        tar -C / -cf before.tar etc/meshgate $([ ! -e /etc/default/meshgate ] || echo etc/default/meshgate)
      args: {chdir: "{{ _meshgate_temp.path }}"}
      changed_when: false

    - name: Put the keys and certificates in the draft
      ansible.builtin.copy: {src: "{{ _meshgate_gateway_source }}", dest: "{{ _meshgate_temp.path }}/draft/{{ item.key }}", mode: "0600"}
      loop: "{{ meshgate_gateway_files | dict2items }}"
      changed_when: false

    - name: Check the draft
      ansible.builtin.command:
        argv: [/usr/bin/meshgate, check, --no-service, --config, /dev/stdin, --base-dir, "{{ _meshgate_temp.path }}/draft"]
        stdin: "{{ lookup('ansible.builtin.template', 'meshgate.yaml.j2') | replace('/etc/meshgate/', _meshgate_temp.path ~ '/draft/') }}"
      environment: "{{ meshgate_gateway_flags | meshgate.meshgate.variables }}"
      changed_when: false
