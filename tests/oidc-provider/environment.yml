# Node.js for the OIDC provider of the demo and the tests.
name: spokegate-oidc
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nodejs=24.16.0
