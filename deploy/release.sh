#!/usr/bin/env bash
# Builds a whole release under one version: the archives, .deb and .rpm, the image
# as an OCI archive, the chart, the Ansible collection, and SHA256SUMS. It publishes nothing.
#
#   deploy/release.sh [FOLDER [BUILDAH-BUILD-FLAG...]]    FOLDER defaults to dist
#
# VERSION defaults to the Git tag, and ARCHES to "amd64 arm64". IMAGE is where the
# image will be pushed, such as registry.example.com/meshgate, and becomes the chart's default.
set -euo pipefail
umask 022

fail() {
	echo "release.sh: $*" >&2
	exit 2
}

for program in go buildah helm ansible-galaxy; do
	command -v $program >/dev/null || fail "$program is not installed"
done
[[ ${IMAGE:-a/a} =~ ^[a-z0-9.:-]+(/[a-z0-9._-]+)+$ ]] || fail "IMAGE is \"$IMAGE\"; write it as REGISTRY/NAME, in lower case and with no tag"

repo=$(cd "$(dirname "$0")/.." && pwd)
out=$(realpath -m "${1:-$repo/dist}")
[[ -z $(ls -A "$out" 2>/dev/null) ]] || fail "$out is not empty, and a release must not mix with other files"
cd "$repo"
source deploy/packages/version.sh
export ARCHES=${ARCHES:-amd64 arm64}
# Neither an image's tag nor a Kubernetes label can hold a plus sign.
tag=${VERSION//+/_}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
release=$work/release
deploy/packages/build.sh "$release" >/dev/null

platforms=$(printf 'linux/%s,' $ARCHES)
VERSION=v$VERSION PLATFORMS=${platforms%,} deploy/image/push.sh "oci:$work/image:$tag" "${@:2}" >&2
tar -C "$work/image" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf "$release/meshgate_${VERSION}_image.tar" .

cp -R deploy/helm/meshgate "$work/chart"
if [[ ${IMAGE:-} ]]; then
	sed -i -e '/# No image is published/d' -e "s|^  repository: .*|  repository: $IMAGE|" "$work/chart/values.yaml"
fi
helm package "$work/chart" --version "$VERSION" --app-version "$tag" --destination "$release" >/dev/null

cp -R deploy/ansible "$work/collection"
cp LICENSE CHANGELOG.md "$work/collection/"
sed -i "s/^version: .*/version: $VERSION/" "$work/collection/galaxy.yml"
# Ansible refuses a terminal that another program has made non-blocking, and any locale but UTF-8.
LC_ALL=C.UTF-8 ansible-galaxy collection build "$work/collection" --output-path "$release" </dev/null 2>&1 | cat >&2

cd "$release"
rm SHA256SUMS
# GitHub renames a release's file that has a tilde, as a package of 1.2.3-rc.1 does.
for file in *~*; do [[ ! -e $file ]] || mv -- "$file" "${file//\~/-}"; done
sha256sum -- * >"$work/SHA256SUMS"
mkdir -p "$out"
mv -- * "$work/SHA256SUMS" "$out/"
echo "Built in $out:"
cut -c67- "$out/SHA256SUMS"
