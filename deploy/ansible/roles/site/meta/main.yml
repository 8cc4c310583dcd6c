galaxy_info:
  author: The meshgate project
  description: Runs meshgate connect beside a Receptor node
  license: Apache-2.0
  min_ansible_version: "2.14"
