# The pinned tools. `make tools` installs them into .tools/env.
name: spokegate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rust=1.96.0
  - rust-std-wasm32-unknown-unknown=1.96.0
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - kubernetes-node=1.34.3
  - kubernetes-helm=3.19.0
  - etcd=3.4.16
  - shellcheck=0.11.0
  - actionlint=1.7.12
  - cargo-deny=0.19.0
  - prometheus=2.34.0
  - wrk=4.2.0
  - python=3.12
  - pip
