# A hub on OpenShift. A test renders this file; it has not been run on OpenShift.
# Replace the names under example.com and the cloud's ids.

# OpenShift turns each Ingress into a passthrough Route. The pods take the user id that restricted-v2 assigns.
userServer:
  url: https://spokegate.apps.hub.example.com
  ingress:
    enabled: true
    className: openshift-default
    # The router's default for a quiet connection would end idle shells after an hour.
    annotations: {haproxy.router.openshift.io/timeout-tunnel: 24h}
proxyServer:
  entrypointAddress: spokegate-tunnels.apps.hub.example.com
  port: 443
  ingress: {enabled: true, className: openshift-default}

# The TLS security profile Modern.
tlsConfig: {minTLSVersion: VersionTLS13}

# For the monitoring of user workloads.
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
