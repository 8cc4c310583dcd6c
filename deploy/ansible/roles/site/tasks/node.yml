- name: Read Receptor's config
  ansible.builtin.slurp: {src: "{{ meshgate_site_receptor_config }}"}
  register: _meshgate_site_config

- name: Check that Receptor dials a name
  ansible.builtin.assert:
    quiet: true
    that:
      - _meshgate_site_name is match('[\w.-]+$')
      - _meshgate_site_name is not match('[\d.]+$')
    fail_msg: >-
      {{ meshgate_site_receptor_config }} needs a ws-peer or tcp-peer with TLS that dials a DNS name,
      as a hosts entry leads it into the tunnel. If it has one, give the name as meshgate_site_name.

- name: Find the group that may read it
  ansible.builtin.stat: {path: "{{ meshgate_site_receptor_config | dirname }}", follow: true, get_mime: false, get_attributes: false}
  register: _meshgate_site_folder
