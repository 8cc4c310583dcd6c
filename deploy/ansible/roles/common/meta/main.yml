galaxy_info:
  author: The meshgate project
  description: Holds the tasks that the gateway and site roles share
  license: Apache-2.0
  min_ansible_version: "2.14"
