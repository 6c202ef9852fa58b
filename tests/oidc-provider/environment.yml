# Node.js for the OIDC provider. It has an environment of its own, since the demo does not need it.
name: spokegate-oidc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nodejs=24.16.0
