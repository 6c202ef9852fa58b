# What a hub's namespace held under version 1 of each format. Add samples, and never change one.
# Keys and certificates are made at test time, and stand where a sample has a $NAME.
apiVersion: v1
kind: Secret
metadata: {name: spokegate-serving-ca, namespace: spokegate, labels: {app.kubernetes.io/managed-by: spokegate}}
stringData:
  version: "1"
  tls.crt: $SERVING_CA
  tls.key: $SERVING_CA_KEY
  next.crt: $NEXT_CA
  next.key: $NEXT_CA_KEY
  previous.crt: $PREVIOUS_CA
---
apiVersion: v1
kind: Secret
metadata: {name: spokegate-merged-client-ca, namespace: spokegate, labels: {app.kubernetes.io/managed-by: spokegate}}
stringData:
  tls.crt: $CLIENT_CA
  sources.json: |
    {"version":1,"sources":{"ConfigMap staff-ca":[$CLIENT_CA_FINGERPRINT]},
     "revoked":{"carol.crt":[$CAROL_MARK],"dave.crt":[$DAVE_MARK]}}
---
# This source and dave.crt are cut off, so only the Secret above knows what they held.
apiVersion: v1
kind: ConfigMap
metadata: {name: staff-ca, namespace: spokegate, labels: {spokegate.io/client-ca: "true"}}
data:
  ca.crt: "-----BEGIN CERTIFICATE-----\nMIIB\n"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: spokegate-revoked-certificates, namespace: spokegate}
data:
  carol.crt: $CAROL
  dave.crt: "-----BEGIN CERTIFICATE-----\nMIIB\n"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cluster-proxy-exposed-services, namespace: spokegate}
data:
  services: |
    - namespace: demo
      service: echo
      port: web
      protocol: http
      access: authenticated
      methods: [GET]
      pathPrefixes: [/allowed]
      trustedUI: true
  more.yaml: |
    - {namespace: demo, service: tls, port: 8443, protocol: https, ca: $CLIENT_CA, serverName: tls.example}
    - {namespace: demo, service: open, access: open, forwardToken: true}
    - {namespace: demo, service: metrics, access: rbac, serviceAccount: metrics-reader}
