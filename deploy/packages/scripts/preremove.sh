#!/bin/sh
# This also runs in an upgrade, which must stop nothing. A removal is "remove"
# to dpkg, and 0 versions left to rpm.
set -eu

case ${1:-} in
remove | 0)
	if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
		systemctl disable --now meshgate.socket meshgate.service meshgate-connect.service || true
	fi
	;;
esac
