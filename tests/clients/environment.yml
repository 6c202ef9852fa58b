# What only the CLI's tests need: a second Kubernetes client, and a way to set one process's clock.
name: spokegate-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - python-kubernetes=35.0.0
  - libfaketime=0.9.8
