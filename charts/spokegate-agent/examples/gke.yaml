# An agent on GKE. A test renders this file; it has not been run on GKE.
# Give it beside the values that `spokegate join` prints.

# So that the cluster stays reachable while a node is upgraded. The pods spread over zones.
replicas: 2
# Autopilot without bursting cuts each limit to its request, and the chart sizes Envoy's heap by the limit.
envoy:
  resources:
    requests: {cpu: 200m, memory: 512Mi}
    limits: {memory: 512Mi}
sidecar:
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 256Mi}
logging: {format: json}
