#!/bin/sh
# dpkg passes "configure" and, in an upgrade, the old version. rpm passes the
# number of versions now installed. DPKG_ROOT is set for an install into another root.
set -eu
root=${DPKG_ROOT:-}

case ${1:-} in
configure) upgrading=${2:+yes} ;;
1) upgrading= ;;
[2-9]) upgrading=yes ;;
*) exit 0 ;;
esac

if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers ${root:+--root="$root"} meshgate.conf
elif [ -z "$root" ] && command -v useradd >/dev/null && ! getent passwd meshgate >/dev/null; then
	useradd --system --user-group --no-create-home --home-dir / --shell /usr/sbin/nologin meshgate
fi

# modules-load.d takes effect only at the next boot. Without the module, the system's congestion control serves.
if [ -z "$root" ]; then
	modprobe --quiet tcp_bbr 2>/dev/null || true
fi

if [ -z "$root" ] && [ -d /run/systemd/system ]; then
	site=/run/meshgate-connect/control.sock
	if [ -n "$upgrading" ] && [ -S "$site" ]; then
		/usr/bin/meshgate upgrade --control-socket "$site" ||
			echo "meshgate-connect still runs the old version. Mend the cause, then run: meshgate upgrade --control-socket $site" >&2
	fi
	# Only now, since the unit may ask for a watchdog that the old version does not feed.
	systemctl daemon-reload || true
fi

socket=$root/run/meshgate/control.sock
if [ -z "$upgrading" ]; then
	echo "Put your routes in /etc/meshgate/meshgate.yaml, then run: systemctl enable --now meshgate"
elif [ -S "$socket" ]; then
	# Never fall back to a restart: it would cut the links that are still being served.
	outcome=$("$root/usr/bin/meshgate" upgrade --control-socket "$socket" 2>&1) || true
	echo "$outcome"
	case $outcome in
	*"upgraded to meshgate"*) ;;
	*) echo "meshgate is installed, but the old version still serves. Mend the cause, then run: meshgate upgrade" >&2 ;;
	esac
fi
