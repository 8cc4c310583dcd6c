# Publishes a tag such as v1.2.3 as a release of this repository. If the repository's variable REGISTRY
# names a container registry, the image and the chart also go there, under the repository's owner. The
# workflow's own token serves for GitHub's registry; for another, set the secret REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04 # It has buildah, skopeo, helm and ansible-galaxy.
    timeout-minutes: 45
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-go@v5
        with:
          # go.mod names the oldest Go that will do. A release needs the security fixes of the newest patch.
          go-version: 1.26.x
          check-latest: true
          cache: false

      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          if [[ $REGISTRY ]]; then echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/meshgate" >>"$GITHUB_ENV"; fi

      - name: Build
        run: deploy/release.sh dist

      - name: Publish the image and the chart
        if: env.REGISTRY != ''
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          skopeo login --username "$GITHUB_REPOSITORY_OWNER" --password-stdin "$REGISTRY" <<<"$PASSWORD"
          helm registry login --username "$GITHUB_REPOSITORY_OWNER" --password-stdin "$REGISTRY" <<<"$PASSWORD"
          skopeo copy --all "oci-archive:dist/meshgate_${VERSION}_image.tar" "docker://$IMAGE:$VERSION"
          helm push "dist/meshgate-$VERSION.tgz" "oci://${IMAGE%/*}/charts"

      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
