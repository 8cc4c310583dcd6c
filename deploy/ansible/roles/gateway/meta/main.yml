galaxy_info:
  author: The meshgate project
  description: Runs the meshgate gateway under systemd
  license: Apache-2.0
  min_ansible_version: "2.14"
