#!/usr/bin/env bash
# Builds for each architecture an archive, a .deb and an .rpm, and SHA256SUMS.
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
source deploy/packages/version.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/release"
cp -R deploy/packages/scripts "$work/"
if ! nfpm=$(command -v nfpm); then
	GOBIN=$work GOOS='' GOARCH='' go install "$nfpm_module"
	nfpm=$work/nfpm
fi

# These come from the flags, so from a binary that runs here, built as the others are to share their cache.
flags="-s -w -X main.version=v$VERSION -X main.commit=$commit"
CGO_ENABLED=0 GOOS='' GOARCH='' go build -trimpath -ldflags "$flags" -o "$work/meshgate" ./cmd/meshgate
mkdir -p "$work"/generated/{completion,man}
for shell in bash zsh fish; do
	"$work/meshgate" completion $shell >"$work/generated/completion/meshgate.$shell"
done
"$work/meshgate" man | gzip -9n >"$work/generated/man/meshgate.1.gz"

for arch in ${ARCHES:-amd64 arm64}; do
	name=meshgate_${VERSION}_linux_$arch
	stage=$work/$name
	mkdir -p "$stage/systemd"
	CGO_ENABLED=0 GOOS=linux GOARCH=$arch go build -trimpath -ldflags "$flags" -o "$stage/meshgate" ./cmd/meshgate
	cp -R LICENSE README.md docs "$work"/generated/* "$stage/"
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
