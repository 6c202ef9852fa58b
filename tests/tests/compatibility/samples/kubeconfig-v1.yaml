# As `spokegate kubeconfig` first wrote it. Add samples, and never change one.
apiVersion: v1
kind: Config
current-context: loopback
clusters:
  - name: $CLUSTER_ENTRY
    cluster: {server: $SERVER, certificate-authority-data: $SERVING_CA_BASE64}
contexts:
  - name: loopback
    context: {cluster: $CLUSTER_ENTRY, user: $USER_ENTRY}
users:
  - name: $USER_ENTRY
    user: {token: $TOKEN}
