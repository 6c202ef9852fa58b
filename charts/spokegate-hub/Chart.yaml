apiVersion: v2
name: spokegate-hub
description: The gateway through which a hub's users reach every managed cluster
type: application
version: 0.1.0
appVersion: 0.1.0
# The sidecar is an init container that keeps running.
kubeVersion: ">=1.29.0-0"
