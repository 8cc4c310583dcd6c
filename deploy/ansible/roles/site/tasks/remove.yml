# The stop cuts the link, and Receptor then dials the gateway itself. It waits only four minutes for an upload,
# so here one that outlasts the wait is a failure.
- name: Wait until no job is uploading
  ansible.builtin.command:
    cmd: /usr/bin/meshgate wait --control-socket {{ _meshgate_site_socket }} --timeout {{ [meshgate_site_wait | int, 1] | max }}s
    removes: "{{ _meshgate_site_socket }}"
  changed_when: false

- name: Remove the hosts entry
  ansible.builtin.lineinfile: {path: /etc/hosts, regexp: "{{ _meshgate_site_mark }}$", state: absent}

- ansible.builtin.import_role: {name: meshgate.meshgate.common, tasks_from: remove}
  vars:
    _meshgate_own_units: [meshgate-connect.service]
    _meshgate_other_unit: meshgate.service
    _meshgate_own_files: [/etc/default/meshgate-connect, "{{ _meshgate_site_drop_in }}"]
