# Publishes a release for each tag such as v0.1.0. docs/design/testing.md says what of it has been tested.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: The tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: make test
      - run: PATH="$PWD/.tools/env/bin:$PATH" cargo-deny --locked check advisories

  linux:
    needs: check
    strategy:
      matrix:
        # A binary from a newer system may need a newer C library than the Envoy image has.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: make dist REPOSITORY="ghcr.io/${GITHUB_REPOSITORY,,}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/release

  macos:
    needs: check
    runs-on: macos-14
    steps:
      - uses: actions/checkout@v4
      - run: rustup default "$(sed -n 's/.*- rust=//p' environment.yml)"
      - run: cargo build --locked --release --package spokegate
      - run: tar -czf "spokegate-${GITHUB_REF_NAME#v}-darwin-$(uname -m).tar.gz" LICENSE -C target/release spokegate
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: spokegate-*.tar.gz

  publish:
    needs: [linux, macos]
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: parts
      - name: Gather the files, with one copy of those that every platform builds
        run: |
          mkdir release && cd release
          for part in ../parts/*; do cp "$part"/spokegate-* .; done
          sha256sum -- spokegate-* >SHA256SUMS
      - name: Push one image for amd64 and arm64
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for machine in x86_64 aarch64; do
            docker load --input release/*-"$machine"-image.tar
            docker tag "$image" "$image-$machine"
            docker push "$image-$machine"
          done
          docker buildx imagetools create --tag "$image" "$image-x86_64" "$image-aarch64"
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes release/*
