# The tests and the lint, on each push. A test whose program is missing here skips;
# .ci/run installs them all, and also tries the packages, the image and the chart.
name: Test

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
          check-latest: true

      - run: go mod tidy -diff
      - run: go vet ./...
      - run: go test -timeout 20m ./...

  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-go@v5
        with:
          go-version: 1.26.x
          check-latest: true

      - uses: golangci/golangci-lint-action@v8
        with:
          version: v2.12
