# The verb of a stream tells WebSocket from SPDY, where kubectl would fall back in silence.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseComplete]
rules:
  - level: Metadata
    resources: [{group: "", resources: [pods/exec, pods/attach, pods/portforward]}]
