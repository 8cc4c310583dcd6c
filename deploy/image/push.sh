#!/bin/sh
set -eu

usage() {
	cat <<'TEXT'
Usage: deploy/image/push.sh DESTINATION [BUILDAH-BUILD-FLAG...]

Builds the meshgate image for amd64 and arm64 with buildah, and pushes both under one name.
Run "buildah login" first if the registry asks for it.

  deploy/image/push.sh registry.example.com/meshgate      the tag that the chart expects
  deploy/image/push.sh registry.example.com/meshgate:test a tag of your own
  deploy/image/push.sh oci:./image                        a local OCI folder

Environment:
  GO_IMAGE   the image that holds Go (default: the Dockerfile's)
  PLATFORMS  default: linux/amd64,linux/arm64
  VERSION    what "meshgate version" prints, and the default tag (default: the chart's appVersion)
TEXT
}

case ${1:-} in
-h | --help) usage; exit 0 ;;
'' | -*) usage >&2; exit 2 ;;
esac
destination=$1
shift

root=$(cd "$(dirname "$0")/../.." && pwd)
version=${VERSION:-$(sed -n 's/^appVersion: *"\(.*\)".*/\1/p' "$root/deploy/helm/meshgate/Chart.yaml")}
commit=$(git -C "$root" rev-parse HEAD 2>/dev/null || echo unknown)

case $destination in
oci:*:*) target=$destination ;;
oci:*) target=$destination:$version ;;
*://* | *@* | */)
	echo "push.sh: give $destination as REGISTRY/NAME[:TAG], such as registry.example.com/meshgate" >&2
	exit 2 ;;
*/*)
	# A colon before the last slash is the registry's port, not a tag.
	case ${destination##*/} in *:*) ;; *) destination=$destination:$version ;; esac
	target=docker://$destination ;;
*)
	echo "push.sh: $destination names no registry; give one, such as registry.example.com/meshgate" >&2
	exit 2 ;;
esac

if ! command -v buildah >/dev/null; then
	echo "push.sh: buildah is not installed; docs/kubernetes.md gives the same build for Docker" >&2
	exit 1
fi

# A fresh list: buildah adds to one that exists, which would push earlier builds too.
list=localhost/meshgate-build-$$
trap 'buildah manifest rm "$list" >/dev/null 2>&1 || true' EXIT
trap 'exit 1' INT TERM

# Older buildah, such as 1.28, leaves BUILDPLATFORM unset in FROM and would compile under emulation.
buildah build --manifest "$list" --platform "${PLATFORMS:-linux/amd64,linux/arm64}" \
	--build-arg "BUILDPLATFORM=linux/$(buildah info --format '{{.host.arch}}')" \
	--build-arg "VERSION=$version" --build-arg "COMMIT=$commit" \
	${GO_IMAGE:+--build-arg "GO_IMAGE=$GO_IMAGE"} "$@" "$root"
buildah manifest push --all "$list" "$target"

echo "Pushed ${target#docker://}"
case $target in
docker://*) echo "Give the chart: --set image.repository=${destination%:*} --set-string image.tag=${destination##*:}" ;;
esac
