name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: debian:12
      options: --init
    timeout-minutes: 90
    steps:
      - name: Install what the other steps need
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends bzip2 ca-certificates git make
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade tests build earlier releases from their commits
      - uses: mamba-org/setup-micromamba@v2 # for the PostgreSQL versions that Debian lacks
        with:
          init-shell: none
      - run: .ci/run
