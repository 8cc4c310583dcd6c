# The package has no dependencies, so dpkg and rpm do, with no repository and no Python bindings.
- name: Install the package
  ansible.builtin.command:
    argv: "{{ ['true'] if ansible_check_mode else installer + [_meshgate.file] }}"
  vars:
    installer: "{{ ['dpkg', '--force-confold', '--install'] if _meshgate.file is search('[.]deb$') else ['rpm', '--upgrade', '--oldpackage'] }}"
  check_mode: false
  register: _meshgate_install
  # An unattended upgrade may hold the lock.
  until: _meshgate_install is succeeded or _meshgate_install.stderr is not search('\\block(ed)?\\b')
  retries: 60
  changed_when: true
  when: _meshgate.wanted != _meshgate.installed

# The package has tried this, but reports no failure. Never a restart: the old process still serves.
- name: See that the installed version is the one that serves
  ansible.builtin.shell: |
    pid=$(systemctl show --value --property MainPID {{ _meshgate_unit }})
    [ "$pid" = 0 ] || [ "/proc/$pid/exe" -ef /usr/bin/meshgate ] ||
      /usr/bin/meshgate upgrade --control-socket /run/{{ _meshgate_unit }}/control.sock
  register: _meshgate_upgrade
  changed_when: _meshgate_upgrade.stdout | length > 0
  when: _meshgate.stale
