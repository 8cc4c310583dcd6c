#!/bin/sh
# The meshgate user stays, since keys on this machine may belong to it.
set -eu

if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
