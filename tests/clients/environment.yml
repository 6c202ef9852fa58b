# What only tests need: other Kubernetes clients, a browser, a way to set one process's clock, an S3 server, and
# readers of the audit store.
name: spokegate-clients
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - python-kubernetes=35.0.0
  - libfaketime=0.9.8
  # The tests use Helm 3 otherwise.
  - kubernetes-helm=4.2.0
  - k9s=0.50.18
  - minio-server=2025.01.20.14.49.07
  - duckdb-cli=1.5.1
  - asciinema=2.4.0
  - firefox=157.0
  # Firefox's package does not name these, and needs them even when headless.
  - gtk3=3.24.52
  - alsa-lib=1.2.16.1
