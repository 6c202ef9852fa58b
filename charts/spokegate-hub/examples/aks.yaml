# A hub on AKS. A test renders this file; it has not been run on AKS.
# Replace the names under example.com and the cloud's ids.

# Azure's load balancer drops a connection that is idle for 4 minutes, unless it is told otherwise.
userServer:
  url: https://gateway.example.com
  service:
    type: LoadBalancer
    port: 443
    externalTrafficPolicy: Local
    annotations: {service.beta.kubernetes.io/azure-load-balancer-tcp-idle-timeout: "30"}
proxyServer:
  entrypointAddress: tunnels.example.com
  port: 443
  service:
    type: LoadBalancer
    externalTrafficPolicy: Local

# The cluster needs its OIDC issuer, and the identity a federated credential for
# system:serviceaccount:spokegate:spokegate-hub and the role Storage Blob Data Contributor.
audit:
  store: az://audit/spokegate
  azure:
    account: exampleaudit
    clientID: 00000000-0000-0000-0000-000000000001
    tenantID: 00000000-0000-0000-0000-000000000002

logging: {format: json}
