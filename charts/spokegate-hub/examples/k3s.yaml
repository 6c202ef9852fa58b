# A hub on k3s. A test renders this file; it has not been run on k3s.
# Replace the names under example.com and the cloud's ids.

# ServiceLB opens a Service's port on every node. Traefik has 443, so these keep 9092 and 8091.
userServer:
  url: https://hub.example.com:9092
  service: {type: LoadBalancer}
proxyServer:
  entrypointAddress: hub.example.com
  entrypointLoadBalancer: true

# The kubeconfig of k3s has a client certificate.
clientCA:
  sources:
    - {kind: ConfigMap, namespace: kube-system, name: extension-apiserver-authentication, key: client-ca-file}

# One node, with the audit trail on its disk.
replicas: 1
envoy: {concurrency: 1}
audit:
  store: file:///var/lib/spokegate/audit
  retention: 90d
  spool: {storageClassName: local-path}
