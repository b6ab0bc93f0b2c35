name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/sluice/tools
          key: tools-${{ runner.os }}-${{ hashFiles('test/toolchain/**') }}
      - name: Let the tests run the image in a user namespace
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      # All but test-nodes: it needs cgroup v1, and GitHub's hosted runners have v2.
      - run: .ci/run check-generated build lint test test-http test-browser
