# What builds a release for Linux, on amd64 and on arm64. The versions are those of environment.yml.
# Rust brings a C compiler, whose sysroot is chosen in release.mk.
name: spokegate-release-build
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
