# Sourced in the clone's root. Exports VERSION, without a v, and SOURCE_DATE_EPOCH.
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
	echo "${0##*/}: VERSION is \"$VERSION\"; write it as 1.2.3 or 1.2.3-rc.1" >&2
	exit 2
fi
