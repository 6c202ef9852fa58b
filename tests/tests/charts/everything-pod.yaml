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
logging: {format: json}
serviceAccount: {annotations: {example.com/role: audit}, labels: {example.com/identity: "true"}}
serviceIPFamilyPolicy: PreferDualStack
serviceIPFamilies: [IPv4]
volumes: [{name: roots, configMap: {name: roots}}]
volumeMounts: [{name: roots, mountPath: /etc/roots, readOnly: true}]
hostAliases: [{ip: 192.0.2.7, hostnames: [issuer.example.com]}]
podDnsPolicy: None
podDnsConfig: {nameservers: [192.0.2.53], options: [{name: ndots, value: "2"}]}
autoscaling: {enabled: true, minReplicas: 3}
