# Links outlive an upgrade or a restart, so a node that is never quiet goes on after the wait.
- name: Wait until no job is uploading
  ansible.builtin.command: /usr/bin/meshgate wait --control-socket {{ _meshgate_site_socket }} --timeout {{ meshgate_site_wait }}s
  register: _meshgate_site_wait
  changed_when: false
  failed_when: _meshgate_site_wait.rc not in [0, 1]
  when: _meshgate.controlled and meshgate_site_wait | int > 0
