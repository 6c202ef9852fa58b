apiVersion: v2
name: spokegate-agent
description: Connects a managed cluster to a Spokegate hub
type: application
version: 0.1.0
appVersion: 0.1.0
# The sidecar is an init container that keeps running.
kubeVersion: ">=1.29.0-0"
