- name: Apply the settings
  block:
    - name: Copy the present files, for a rollback
      ansible.builtin.command: >-
        tar -C / -cf {{ _meshgate_temp.path | quote }}/before.tar --ignore-failed-read --dereference
        etc/hosts etc/default/meshgate-connect {{ _meshgate_site_drop_in[1:] }}
      changed_when: false

    - name: Make the folder of the unit's drop-in
      ansible.builtin.file: {path: "{{ _meshgate_site_drop_in | dirname }}", state: directory, mode: "0755"}

    # A group outlasts the renewal of a key, which an ACL does not.
    - name: Write the flags, and give the service Receptor's group
      ansible.builtin.copy: {dest: "{{ item.dest }}", content: "{{ item.content }}", mode: "{{ item.mode }}"}
      loop:
        - dest: /etc/default/meshgate-connect
          content: "{{ _meshgate_site_flags | meshgate.meshgate.environment_file }}"
          mode: "0600" # A proxy's URL may hold a password.
        - dest: "{{ _meshgate_site_drop_in }}"
          content: "[Service]\nSupplementaryGroups={{ _meshgate_site_folder.stat.gr_name }}\n"
          mode: "0644"
      loop_control: {label: "{{ item.dest }}"}
      register: _meshgate_site_files

    # The first entry for a name wins. One that was added by hand is taken over, so that a removal leaves none.
    - name: Lead the mesh's name to the site end
      ansible.builtin.lineinfile:
        path: /etc/hosts
        line: "127.0.0.1 {{ _meshgate_site_name }} {{ _meshgate_site_mark }}"
        regexp: '{{ _meshgate_site_mark }}$|^127\.0\.0\.1\s+{{ _meshgate_site_name | regex_escape }}\s*$'
        insertbefore: BOF
      register: _meshgate_site_hosts

    - ansible.builtin.import_tasks: wait.yml
      when: _meshgate.running and not _meshgate.stale and _meshgate_site_changed

    - name: Start or restart the site end
      ansible.builtin.systemd:
        name: meshgate-connect
        enabled: true
        daemon_reload: "{{ _meshgate_site_files is changed }}"
        state: "{{ 'restarted' if _meshgate_site_changed else 'started' }}"
      register: _meshgate_site_start
      when: _meshgate.installed | length > 0 or not ansible_check_mode

    # Before the doctor, whose own connections would count.
    - name: See whether Receptor uses the site end
      ansible.builtin.command: /usr/bin/meshgate status --json --control-socket {{ _meshgate_site_socket }}
      register: _meshgate_site_status
      changed_when: false

    - name: Try the new path before Receptor depends on it
      ansible.builtin.command:
        argv: [/usr/bin/meshgate, doctor, --receptor-config, "{{ meshgate_site_receptor_config }}"]
      changed_when: false
      when: _meshgate_site_changed

  rescue:
    - name: Go back to the files as they were
      ansible.builtin.shell: |
        set -e
        {{ '' if _meshgate.running else 'systemctl disable --now meshgate-connect' }}
        rm -f /etc/default/meshgate-connect {{ _meshgate_site_drop_in }}
        tar -C / -xf {{ _meshgate_temp.path | quote }}/before.tar --overwrite
        systemctl daemon-reload
        {{ 'systemctl restart meshgate-connect' if _meshgate.running and _meshgate_site_start is defined else '' }}
      changed_when: true
      when: not ansible_check_mode

    - name: Report the failure
      ansible.builtin.fail:
        msg: "The change was undone. See journalctl -u meshgate-connect. {{ ansible_failed_result.stdout | default(ansible_failed_result.msg) }}"

# A link from before the hosts entry passes the tunnel by. Every run looks, in case an earlier one timed out.
- name: Move Receptor's link into the tunnel, once no job is uploading
  meshgate.meshgate.receptor_link:
    socket: "{{ _meshgate_site_receptor_socket }}"
    port: "{{ _meshgate_site_port }}"
    timeout: "{{ meshgate_site_wait }}"
  register: _meshgate_site_redial
  when: _meshgate_site_status is not skipped and not (_meshgate_site_status.stdout | from_json).connections

- name: Check that the link is in the tunnel
  when: _meshgate_site_redial is changed and not ansible_check_mode
  block:
    - name: Wait for Receptor to dial the site end
      ansible.builtin.command: /usr/bin/meshgate status --json --control-socket {{ _meshgate_site_socket }}
      register: _meshgate_site_status
      changed_when: false
      until: (_meshgate_site_status.stdout | from_json).connections | length > 0
      retries: 15
      delay: 2
  rescue:
    - name: Report that Receptor passes the tunnel by
      ansible.builtin.fail:
        msg: >-
          Receptor has redialled, but not through the tunnel. See that {{ _meshgate_site_name }} leads to 127.0.0.1 for
          Receptor's user, and that it is in Receptor's NO_PROXY if that has an HTTPS_PROXY.
