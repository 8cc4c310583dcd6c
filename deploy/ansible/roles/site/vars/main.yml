_meshgate_site_socket: /run/meshgate-connect/control.sock
_meshgate_site_drop_in: /etc/systemd/system/meshgate-connect.service.d/ansible.conf
_meshgate_site_mark: "# meshgate connect"
_meshgate_site_flags: "{{ {'receptor_config': meshgate_site_receptor_config} | combine(meshgate_site_flags) }}"
_meshgate_site_changed: "{{ _meshgate_site_files is changed or _meshgate_site_hosts is changed }}"

# Receptor's config is a list of entries such as "- ws-peer: {...}" and "- local-only".
_meshgate_site_entries: "{{ _meshgate_site_config.content | b64decode | from_yaml | select('mapping') | map('dict2items') | flatten }}"
_meshgate_site_peers: >-
  {{ _meshgate_site_entries | selectattr('key', 'in', ['ws-peer', 'tcp-peer']) | map(attribute='value') | selectattr('tls', 'defined')
     | map(attribute='address') | list }}
_meshgate_site_names: >-
  {{ _meshgate_site_peers | map('regex_replace', '^\w+://|(:\d+)?(/[^/].*|/)?$', '') | list }}
_meshgate_site_name: "{{ meshgate_site_name or _meshgate_site_names | first | default('') }}"
_meshgate_site_peer: "{{ dict(_meshgate_site_names | zip(_meshgate_site_peers)).get(_meshgate_site_name, '') }}"
_meshgate_site_port: "{{ ('//' ~ _meshgate_site_peer.split('://') | last) | urlsplit('port') or 443 }}"
_meshgate_site_receptor_socket: >-
  {{ _meshgate_site_entries | selectattr('key', 'eq', 'control-service') | map(attribute='value') | selectattr('filename', 'defined')
     | map(attribute='filename') | first | default('/var/run/receptor/receptor.sock') }}
