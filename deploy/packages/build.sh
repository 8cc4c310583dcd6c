#!/usr/bin/env bash
# Builds a release: for each architecture an archive, a .deb and an .rpm, and SHA256SUMS.
#
#   deploy/packages/build.sh [FOLDER]    FOLDER defaults to dist
#
# VERSION defaults to the Git tag, and ARCHES to "amd64 arm64".
# It needs Go, Git and GNU tar. Without nfpm on PATH, Go builds that too.
set -euo pipefail
umask 022

nfpm_module=github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0
repo=$(cd "$(dirname "$0")/../.." && pwd)
out=${1:-$repo/dist}
mkdir -p "$out"
out=$(cd "$out" && pwd)
cd "$repo"

commit=$(git rev-parse HEAD 2>/dev/null || echo unknown)
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# A commit after v1.2.3 is 1.2.3+TIME, which dpkg and rpm both sort after 1.2.3.
version_from_git() {
	local tag
	git describe --tags --match 'v[0-9]*' --exact-match 2>/dev/null && return
	tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null || echo v0.0.0)
	echo "$tag+$SOURCE_DATE_EPOCH"
}
VERSION=${VERSION:-$(version_from_git)}
export VERSION=${VERSION#v}
if [[ ! $VERSION =~ ^[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$ ]]; then
	echo "build.sh: VERSION is \"$VERSION\"; write it as 1.2.3 or 1.2.3-rc.1" >&2
	exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/release"
cp -R deploy/packages/scripts "$work/"
if ! nfpm=$(command -v nfpm); then
	GOBIN=$work GOOS='' GOARCH='' go install "$nfpm_module"
	nfpm=$work/nfpm
fi

for arch in ${ARCHES:-amd64 arm64}; do
	name=meshgate_${VERSION}_linux_$arch
	stage=$work/$name
	mkdir -p "$stage/systemd"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath \
		-ldflags "-s -w -X main.version=v$VERSION -X main.commit=$commit" -o "$stage/meshgate" ./cmd/meshgate
	cp -R LICENSE README.md docs "$stage/"
	cp deploy/systemd/meshgate* "$stage/systemd/"
	chmod -R u=rwX,go=rX "$stage"

	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf - "$name" |
		gzip -n >"$work/release/$name.tar.gz"
	for packager in deb rpm; do
		(cd "$stage" && ARCH=$arch "$nfpm" package --config "$repo/deploy/packages/nfpm.yaml" \
			--packager "$packager" --target "$work/release/" >/dev/null)
	done
done

cd "$work/release"
sha256sum -- * >"$work/SHA256SUMS"
mv -- * "$work/SHA256SUMS" "$out/"
echo "Built in $out:"
cut -c67- "$out/SHA256SUMS"
