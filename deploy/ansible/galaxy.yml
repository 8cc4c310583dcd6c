namespace: meshgate
name: meshgate
# deploy/release.sh puts the release's version here.
version: 0.1.0
readme: README.md
authors: [The meshgate project]
description: Installs, configures and upgrades meshgate without cutting a Receptor link
license: [Apache-2.0]
tags: [networking, awx, receptor]
repository: https://github.com/meshgate/meshgate
