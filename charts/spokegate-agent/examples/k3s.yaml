# An agent on k3s. A test renders this file; it has not been run on k3s.
# Give it beside the values that `spokegate join` prints.

# A small node at the edge, where the agent may be the only way in: it is evicted last.
priorityClassName: system-cluster-critical
envoy:
  resources:
    limits: {memory: 256Mi}
sidecar:
  resources:
    limits: {memory: 128Mi}
