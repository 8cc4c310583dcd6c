# build.sh runs nfpm in the folder that it also packs as the archive.
name: meshgate
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: The meshgate project
homepage: https://github.com/meshgate/meshgate
license: Apache-2.0
description: |
  Gateway into an Ansible Receptor mesh
  Routes Receptor peers to their hops by SNI, relays WebSocket, and tunnels
  remote sites over QUIC. Reloads and upgrades keep connections up.
umask: 0o022
contents:
  - src: meshgate
    dst: /usr/bin/meshgate
    file_info: {mode: 0755}
  - src: systemd/meshgate.service
    dst: /usr/lib/systemd/system/meshgate.service
  - src: systemd/meshgate.socket
    dst: /usr/lib/systemd/system/meshgate.socket
  - src: systemd/meshgate-connect.service
    dst: /usr/lib/systemd/system/meshgate-connect.service
  - src: systemd/meshgate.sysusers
    dst: /usr/lib/sysusers.d/meshgate.conf
  - src: systemd/meshgate.modules
    dst: /usr/lib/modules-load.d/meshgate.conf
  - dst: /etc/meshgate
    type: dir
    file_info: {mode: 0755}
  - src: systemd/meshgate.yaml
    dst: /etc/meshgate/meshgate.yaml
    type: config|noreplace
  - src: man/meshgate.1.gz
    dst: /usr/share/man/man1/meshgate.1.gz
  - src: completion/meshgate.bash
    dst: /usr/share/bash-completion/completions/meshgate
  - src: completion/meshgate.fish
    dst: /usr/share/fish/vendor_completions.d/meshgate.fish
  - src: completion/meshgate.zsh
    dst: /usr/share/zsh/vendor-completions/_meshgate
    packager: deb
  - src: completion/meshgate.zsh
    dst: /usr/share/zsh/site-functions/_meshgate
    packager: rpm
  - src: docs
    dst: /usr/share/doc/meshgate/docs
    type: tree
  - src: LICENSE
    dst: /usr/share/doc/meshgate/copyright
scripts:
  postinstall: ../scripts/postinstall.sh
  preremove: ../scripts/preremove.sh
  postremove: ../scripts/postremove.sh
