apiVersion: v2
name: spokegate-hub
description: The gateway through which a hub's users reach every managed cluster
type: application
version: 0.1.0
appVersion: 0.1.0
# A ValidatingAdmissionPolicy guards the Spokes.
kubeVersion: ">=1.30.0-0"
