# A hub on GKE. A test renders this file; it has not been run on GKE.
# Replace the names under example.com and the cloud's ids.

# Two passthrough Network Load Balancers, which keep the client's address.
userServer:
  url: https://gateway.example.com
  service:
    type: LoadBalancer
    port: 443
    externalTrafficPolicy: Local
    annotations: {cloud.google.com/l4-rbs: enabled}
proxyServer:
  entrypointAddress: tunnels.example.com
  port: 443
  service:
    type: LoadBalancer
    externalTrafficPolicy: Local
    annotations: {cloud.google.com/l4-rbs: enabled}

# Every Google account is in system:authenticated on GKE. Callers need `connect` on a Spoke, or an AccessPolicy.
gate: {enabled: true}
caReaderGroups: [platform@example.com]

# Workload Identity. That account needs roles/storage.objectUser on the bucket.
serviceAccount:
  annotations: {iam.gke.io/gcp-service-account: spokegate-audit@example-project.iam.gserviceaccount.com}
audit:
  store: gs://example-audit/spokegate

logging: {format: json}
