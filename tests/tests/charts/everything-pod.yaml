# The options that both charts have, all on.
replicas: 3
image:
  repository: registry.example.com/spokegate
  digest: sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
imagePullSecrets: [{name: registry}]
commonLabels: {team: platform}
commonAnnotations: {example.com/owner: platform}
podLabels: {tier: edge}
podAnnotations: {example.com/note: "true"}
extraEnv: [{name: HTTP_PROXY, valueFrom: {secretKeyRef: {name: proxy, key: url}}}]
nodeSelector: {kubernetes.io/arch: arm64}
tolerations: [{operator: Exists}]
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {}}]
topologySpreadConstraints: [{topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}]
priorityClassName: system-cluster-critical
podDisruptionBudget: {maxUnavailable: 50%}
