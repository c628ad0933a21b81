# Builds the wheels and the plain binaries for a tag such as v0.1.0, and attaches them to its release.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  build:
    strategy:
      matrix:
        # A Linux wheel runs where glibc is as new as it was here, so these are the oldest runners.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: rustup update stable
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y rabbitmq-server redis-server
      - if: runner.os == 'macOS'
        run: brew install rabbitmq redis && echo "$(brew --prefix)/sbin" >> "$GITHUB_PATH"
      - run: scripts/release
      - if: matrix.os == 'ubuntu-22.04'
        run: cargo package --workspace --locked
      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.os }}", path: dist }

  publish:
    needs: build
    if: github.ref_type == 'tag'
    runs-on: ubuntu-latest
    permissions: { contents: write }
    steps:
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --repo "$GITHUB_REPOSITORY"
        env: { GH_TOKEN: "${{ github.token }}" }
