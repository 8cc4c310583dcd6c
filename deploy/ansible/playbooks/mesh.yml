- name: Set up the gateways
  hosts: meshgate_gateways
  become: true
  gather_facts: false
  roles: [meshgate.meshgate.gateway]

- name: Set up the site ends
  hosts: meshgate_sites
  become: true
  gather_facts: false
  roles: [meshgate.meshgate.site]
