# What only tests need: other Kubernetes clients, a browser, and a way to set one process's clock.
name: spokegate-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - python-kubernetes=35.0.0
  - libfaketime=0.9.8
  - k9s=0.50.18
  - firefox=157.0
  # Firefox's package does not name these, and needs them even when headless.
  - gtk3=3.24.52
  - alsa-lib=1.2.16.1
