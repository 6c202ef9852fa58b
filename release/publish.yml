# What packages, describes and signs a release. Neither the tests nor the demo install it.
name: spokegate-release-publish
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=3.19.0
  - syft=1.44.0
  - cosign=3.0.4
  - cargo-deny=0.19.0
