- name: Apply the configuration
  block:
    - name: Write the keys and certificates
      ansible.builtin.copy: {src: "{{ _meshgate_gateway_source }}", dest: "/etc/meshgate/{{ item.key }}", owner: root, group: meshgate, mode: "0640"}
      loop: "{{ meshgate_gateway_files | dict2items }}"
      diff: false
      register: _meshgate_files

    # This check also opens each key as the service's user.
    - name: Write the config file
      ansible.builtin.template:
        src: meshgate.yaml.j2
        dest: /etc/meshgate/meshgate.yaml
        mode: "0644"
        validate: /usr/bin/meshgate check --config %s --base-dir /etc/meshgate
      register: _meshgate_config

    - name: Write the flags
      ansible.builtin.copy:
        content: "{{ meshgate_gateway_flags | meshgate.meshgate.environment_file }}"
        dest: /etc/default/meshgate
        mode: "0600"
      register: _meshgate_flags

    # A restart keeps passthrough and resumable links, and waits for the others' transfers.
    - name: Start, reload or restart the gateway
      ansible.builtin.systemd:
        name: meshgate
        enabled: true
        state: "{{ 'restarted' if new_flags else 'reloaded' if _meshgate_config is changed or _meshgate_files is changed else 'started' }}"
      vars:
        # A first file without flags is no reason to restart.
        new_flags: "{{ _meshgate_flags is changed and (meshgate_gateway_flags | length > 0 or _meshgate.flagged) }}"
      when: _meshgate.installed | length > 0 or not ansible_check_mode

  rescue:
    - name: Go back to the files as they were
      ansible.builtin.shell: |
        set -e
        rm -f /etc/default/meshgate
        tar -C / -xf {{ _meshgate_temp.path | quote }}/before.tar
        systemctl {{ 'reload-or-restart' if _meshgate.running else 'disable --now' }} meshgate
      changed_when: true
      when: not ansible_check_mode

    - name: Report the failure
      ansible.builtin.fail:
        msg: "The change was undone. See journalctl -u meshgate. {{ ansible_failed_result.stderr | default(ansible_failed_result.msg) }}"
