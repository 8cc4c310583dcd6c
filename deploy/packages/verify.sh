#!/usr/bin/env bash
# Builds the release and tries it as a user would. It installs the .deb into a
# scratch root, runs the demo from it, upgrades the package under a running
# gateway, and removes it. It changes nothing outside a temporary folder.
#
#   deploy/packages/verify.sh
#
# It needs dpkg and rpm, and takes build.sh's variables. ARCHES must include this machine's.
set -euo pipefail

work=$(mktemp -d)
root=$work/root
pid_file=$work/meshgate.pid
finish() {
	if [[ -s $pid_file ]]; then kill -KILL "$(<"$pid_file")" 2>/dev/null || true; fi
	rm -rf "$work"
}
trap finish EXIT

fail() {
	echo "verify.sh: $*" >&2
	[[ ! -f $work/log ]] || cat "$work/log" >&2
	exit 1
}

scratch_dpkg() {
	PATH=$PATH:/usr/sbin:/sbin dpkg --root="$root" --log=/dev/null --force-script-chrootless --force-not-root "$@"
}

eventually() {
	for _ in {1..600}; do
		"$@" >/dev/null 2>&1 && return
		sleep 0.1
	done
	fail "this never held: $*"
}

"$(dirname "$0")/build.sh" "$work/dist"
cd "$work/dist"
sha256sum --check --quiet SHA256SUMS

for package in *.rpm; do
	files=$(rpm --dbpath "$work/rpmdb" --query --package --list "$package")
	for file in /usr/bin/meshgate /etc/meshgate/meshgate.yaml /usr/lib/systemd/system/meshgate{.service,.socket,-connect.service} \
		/usr/lib/modules-load.d/meshgate.conf \
		/usr/share/{man/man1/meshgate.1.gz,bash-completion/completions/meshgate,zsh/site-functions/_meshgate,fish/vendor_completions.d/meshgate.fish}; do
		grep -qxF "$file" <<<"$files" || fail "$package lacks $file"
	done
	scripts=$(rpm --dbpath "$work/rpmdb" --query --package --scripts "$package")
	grep -q 'meshgate" upgrade' <<<"$scripts" || fail "$package does not run meshgate upgrade"
done

arch=$(dpkg --print-architecture)
tar -C "$work" -xzf meshgate_*_linux_"$arch".tar.gz
"$work"/meshgate_*/meshgate version

mkdir -p "$root"/var/lib/dpkg/{info,updates}
touch "$root/var/lib/dpkg/status"
scratch_dpkg --install meshgate_*_"$arch".deb
meshgate=$root/usr/bin/meshgate
config=$root/etc/meshgate/meshgate.yaml
socket=$root/run/meshgate/control.sock
"$meshgate" demo
cmp <("$meshgate" man) <(zcat "$root/usr/share/man/man1/meshgate.1.gz")
cmp <("$meshgate" completion zsh) "$root/usr/share/zsh/vendor-completions/_meshgate"
"$meshgate" check --config "$config"

echo "# The operator's own line." >>"$config"
"$meshgate" serve --config "$config" --listen 127.0.0.1:0 --control-socket "$socket" --pid-file "$pid_file" 2>"$work/log" &
old=$!
eventually "$meshgate" status --control-socket "$socket"
scratch_dpkg --install meshgate_*_"$arch".deb
new=$(<"$pid_file")
[[ $new != "$old" ]] || fail "the package upgrade did not replace the running gateway"
wait "$old" || fail "the old process did not exit cleanly"
[[ /proc/$new/exe -ef $meshgate ]] || fail "the new process does not run the installed binary"
grep -q "own line" "$config" || fail "the package upgrade overwrote the config"
"$meshgate" status --control-socket "$socket"
kill "$new"
eventually test ! -e "$pid_file"

scratch_dpkg --remove meshgate
[[ ! -e $meshgate && -e $config ]] || fail "a removal must take the binary and leave the config"
echo "The packages work."
