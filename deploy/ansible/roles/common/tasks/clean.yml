- name: Remove the temporary folder
  ansible.builtin.file: {path: "{{ _meshgate_temp.path }}", state: absent}
  check_mode: false
  changed_when: false
  when: _meshgate_temp.path is defined
