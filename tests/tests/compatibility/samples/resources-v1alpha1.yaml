# Every field of both kinds, as users wrote them for v1alpha1. Add samples, and never change one.
apiVersion: spokegate.io/v1alpha1
kind: Spoke
metadata:
  name: by-bundle
  labels: {cluster.open-cluster-management.io/clusterset: samples}
  annotations: {spokegate.io/rejoin: again}
spec: {transport: builtin, passThrough: serviceAccounts, suspended: true, extraIdentifiers: host=db.internal&cidr=10.1.0.0/16}
---
apiVersion: spokegate.io/v1alpha1
kind: Spoke
metadata: {name: by-key}
spec: {transport: direct, direct: {address: $ADDRESS}, passThrough: all, suspended: false, agentPublicKey: $PUBLIC_KEY}
---
apiVersion: v1
kind: Secret
metadata: {name: proxy-client, namespace: spokegate}
stringData: {ca.crt: $CLIENT_CA, tls.crt: $CAROL, tls.key: $CAROL_KEY}
---
apiVersion: spokegate.io/v1alpha1
kind: Spoke
metadata: {name: by-konnectivity}
spec:
  transport: konnectivity
  konnectivity: {address: $ADDRESS, mode: httpConnect, secretName: proxy-client, serverName: proxy.example}
  passThrough: none
  suspended: false
---
apiVersion: proxy.open-cluster-management.io/v1alpha1
kind: ManagedProxyServiceResolver
metadata: {name: prometheus}
spec:
  managedClusterSelector: {type: ManagedClusterSet, managedClusterSet: {name: samples}}
  serviceSelector: {type: ServiceRef, serviceRef: {namespace: monitoring, name: prometheus}}
