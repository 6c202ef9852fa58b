# Publishes a release for each tag such as v0.1.0. Started by hand, it builds every platform and publishes nothing.
# The work is done by the targets of release/release.mk.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PROJECT_URL: ${{ github.server_url }}/${{ github.repository }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          # The compatibility tests read the last release.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - if: github.event_name == 'push'
        run: make release-check TAG="$GITHUB_REF_NAME"
      - run: make test

  build:
    strategy:
      matrix:
        include:
          # Both build the filter's .wasm, which is the same for every platform. The release has the first one's.
          - {runner: ubuntu-24.04, target: release-linux, files: "*"}
          - {runner: ubuntu-24.04-arm, target: release-linux, files: "*-linux-*"}
          - {runner: macos-15, target: release-cli, files: "*"}
          - {runner: macos-15-intel, target: release-cli, files: "*"}
          - {runner: windows-2025, target: release-cli, files: "*"}
    runs-on: ${{ matrix.runner }}
    steps:
      - if: runner.os == 'Windows'
        run: |
          git config --global core.autocrlf false
          choco install make --no-progress
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.target }} REPOSITORY="ghcr.io/$(tr '[:upper:]' '[:lower:]' <<<"$GITHUB_REPOSITORY")"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: dist/release/${{ matrix.files }}
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: [check, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # cosign signs as this workflow, with no stored key.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v7
        with:
          path: dist/release
          merge-multiple: true
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: make release-files release-push REPOSITORY="ghcr.io/${GITHUB_REPOSITORY,,}"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/release/*
        env:
          GH_TOKEN: ${{ github.token }}
