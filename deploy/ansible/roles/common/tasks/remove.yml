- name: Find what is installed
  ansible.builtin.shell: |
    for unit in {{ _meshgate_own_units | join(' ') }}; do
      ! { systemctl --quiet is-enabled $unit || systemctl --quiet is-active $unit; } || echo $unit
    done
    # The package stays for the other role.
    ! systemctl --quiet is-enabled {{ _meshgate_other_unit }} || exit 0
    ! dpkg-query --status meshgate >/dev/null || echo dpkg
    ! rpm --quiet --query meshgate || echo rpm
  register: _meshgate_found
  check_mode: false
  changed_when: false

- name: Stop the service
  ansible.builtin.systemd: {name: "{{ item }}", state: stopped, enabled: false}
  loop: "{{ _meshgate_own_units | select('in', _meshgate_found.stdout_lines) }}"

- name: Remove the role's files
  ansible.builtin.file: {path: "{{ item }}", state: absent}
  loop: "{{ _meshgate_own_files }}"

- name: Remove the package
  ansible.builtin.command: "{{ 'true' if ansible_check_mode else {'dpkg': 'dpkg --purge meshgate', 'rpm': 'rpm --erase meshgate'}[item] }}"
  loop: "{{ ['dpkg', 'rpm'] | select('in', _meshgate_found.stdout_lines) }}"
  check_mode: false
  changed_when: true
