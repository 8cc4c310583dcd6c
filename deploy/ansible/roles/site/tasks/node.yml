- name: Read Receptor's config
  ansible.builtin.slurp: {src: "{{ meshgate_site_receptor_config }}"}
  register: _meshgate_site_config

- name: Check that Receptor can be made to redial
  ansible.builtin.assert:
    quiet: true
    that: _meshgate_site_config.content | b64decode | from_yaml is not mapping
    fail_msg: >-
      {{ meshgate_site_receptor_config }} is a version 2 file, with which Receptor has no reload command, so this role
      cannot move its link into the tunnel. Set the node up by hand, as docs/remote-site.md says.

- name: Check that Receptor dials a name
  ansible.builtin.assert:
    quiet: true
    that:
      - _meshgate_site_name is match('[\w.-]+$')
      - _meshgate_site_name is not match('[\d.]+$')
    fail_msg: >-
      {{ meshgate_site_receptor_config }} needs a ws-peer or tcp-peer with TLS that dials a DNS name,
      as a hosts entry leads it into the tunnel. If it has one, give the name as meshgate_site_name.

- name: Check that no proxy takes Receptor past the tunnel
  meshgate.meshgate.receptor_proxy:
    socket: "{{ _meshgate_site_receptor_socket }}"
    name: "{{ _meshgate_site_name }}"
    port: "{{ _meshgate_site_port }}"
    listen: "{{ meshgate_site_flags.listen | default('127.0.0.1:' ~ _meshgate_site_port) }}"
  when: _meshgate_site_peer is match('wss://')

- name: Find the group that may read it
  ansible.builtin.stat: {path: "{{ meshgate_site_receptor_config | dirname }}", follow: true, get_mime: false, get_attributes: false}
  register: _meshgate_site_folder
