meshgate_package: ""
meshgate_checksum: ""
