# What only tests need: other Kubernetes clients, and a way to set one process's clock.
name: spokegate-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - python-kubernetes=35.0.0
  - libfaketime=0.9.8
  - k9s=0.50.18
