meshgate_state: present
meshgate_site_receptor_config: /etc/receptor/receptor.conf
meshgate_site_name: ""
meshgate_site_flags: {}
meshgate_site_wait: 600
