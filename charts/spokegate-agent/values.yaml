# The name of this cluster's Spoke. Required; `spokegate join` prints it.
clusterName: ""
# What `spokegate join` prints. It is single-use, and is ignored once the agent has joined.
joinBundle: ""
# A Secret of yours that holds the join bundle under the key `bundle`, in place of `joinBundle`.
existingSecret: ""
# The Secret in which the chart puts `joinBundle`.
joinSecret: spokegate-agent-join
# The Secret in which the agent keeps its key and certificate. It outlives the release.
identitySecret: spokegate-agent-identity
# The ServiceAccount that can only impersonate.
impersonator: spokegate-impersonator

hub:
  # Each `host:port` to dial, besides those of the join bundle and those that the hub announces.
  addresses: []
  # The fleet CA as PEM, for an agent that joins by its public key or by its cluster's issuer.
  ca: ""

proxy:
  # The proxy through which the agent dials the hub. It may have a password: the chart keeps it in a Secret.
  httpsProxy: ""
  # As `NO_PROXY`.
  noProxy: ""
  # PEM that verifies an `https://` proxy, besides the system's roots.
  ca: ""

# Lets the hub's konnectivity clients reach the API server as raw TCP. They get no identity, and authenticate with a credential of this cluster.
enableKubeApiProxy: true
# Lets the hub expose Services of this cluster.
enableServiceProxy: true
# Lets hub users reach the API server. Without it the agent has no permission to impersonate.
enableImpersonation: true

# Initial RBAC bindings for hub users, each as `{clusterRole, namespace, users, groups}` with the mapped names. With no namespace, cluster-wide.
bindings: []

access:
  # The ClusterRoles that an AccessPolicy may give in `access.namespaces`.
  clusterRoles: []
  # A trailing `*` matches any suffix. The agent's own namespace is never allowed, and a `kube-` one only by its exact name.
  namespaces: []
  # The ClusterRoles that an AccessPolicy may give in all namespaces, the agent's too. So `edit` or `admin` here is as good as `cluster-admin`.
  clusterWideRoles: []

identity:
  # The prefix for every hub user and group.
  prefix: ""
  # Users and groups that begin with one of these get the prefix `cluster:hub:`, as the built-in names always do.
  reservedPrefixes: []
  # Members of these hub groups are refused. A trailing `*` matches any suffix, here and below.
  machineGroups: ["system:open-cluster-management:*", "system:bootstrappers*", "system:nodes", "open-cluster-management:*"]
  # If this or `allowedGroups` has a pattern, a caller must match one of the two.
  allowedUsers: []
  # Hub groups whose members are allowed.
  allowedGroups: []
  # Hub users who are refused.
  deniedUsers: []
  # Hub groups whose members are refused.
  deniedGroups: []
  impersonateOnly:
    # Restricts the agent's RBAC to these mapped users. Any other is refused. Needs `groups`, or `prefix`.
    users: []
    # Restricts it to these mapped groups. Any other is dropped. `[system:authenticated]` allows no other group. Needs `users`, or `prefix`.
    groups: []

flowSchema:
  # Gives the hub's ServiceAccounts the priority level of this cluster's own. Without it they share `global-default` with people.
  enabled: false
  # The PriorityLevelConfiguration.
  priorityLevel: workload-low
  # As in a FlowSchema. `global-default` has 9900.
  matchingPrecedence: 9000

passThrough:
  # This cluster's ServiceAccounts whose own tokens work at the gateway, each as `namespace/name`. Either part may end in `*`.
  serviceAccounts: []
  # Allows the Spoke's `passThrough: all`: every token of this cluster, of any kind.
  all: false

# Cache TTL of TokenReview and SubjectAccessReview results.
cacheSeconds: 10
# Lets an exposed Service be an ExternalName, and so point outside the cluster.
allowExternalName: false
# Hosts, addresses and CIDRs that a Spoke's extra identifiers may reach as raw TCP.
allowedRawDestinations: []

services:
  # Each is `namespace/name` or `namespace/*`. If there is any, the hub can expose no other.
  allow: []
  # Services that the hub can never expose.
  deny: []
  # The most permissive access that an entry gets: `rbac`, `authenticated` or `open`. If empty, `rbac` with `identity.prefix`, `identity.impersonateOnly` or `enableImpersonation: false`, and else `open`.
  loosestAccess: ""
  # More roots that verify Services, each as `{kind, namespace, name, key}`.
  extraCAs: []
  # ServiceAccounts whose token an entry may attach, each as `{serviceAccount, services, audiences}`.
  tokens: []
  # The chart creates those ServiceAccounts. They have no permissions until you bind some.
  createServiceAccounts: true

limits:
  # Open requests to one cluster, on each Envoy worker.
  streamsPerCluster: 10000
  # Open requests of one caller, on each Envoy worker.
  streamsPerCaller: 50000
  # TokenReviews and other lookups in flight for clients not recently authenticated.
  pendingReviews: 1000
  # Rate limit of those lookups, per second.
  reviewsPerSecond: 1000

service:
  # A Service that the hub can dial, for the transports `direct` and `konnectivity`.
  enabled: false
  # `ClusterIP`, `NodePort` or `LoadBalancer`.
  type: ClusterIP
  # The port that the hub dials.
  port: 7443
  # Kubernetes picks one, if 0.
  nodePort: 0
  # What your cloud's load balancer needs.
  annotations: {}
  # As in a Service.
  loadBalancerClass: ""
  # As in a Service.
  loadBalancerSourceRanges: []
  # `Local` keeps the source address.
  externalTrafficPolicy: ""

networkPolicies:
  # Closes every port but those in use.
  enabled: false
  # The NetworkPolicy peers that may dial the Service. If empty, anyone.
  hubFrom: []
  # Peers that may read metrics.
  metricsFrom: []

podMonitor:
  # For the Prometheus Operator.
  enabled: false
  # The labels that your Prometheus selects by.
  labels: {}
  # How often it scrapes.
  interval: 30s
  # More fields of each endpoint, such as `relabelings`, `metricRelabelings` and `scrapeTimeout`.
  endpointAdditionalProperties: {}

# How many pods run. Every one serves, and the number can change at any time.
replicas: 1

autoscaling:
  # A HorizontalPodAutoscaler, in place of `replicas`.
  enabled: false
  # The fewest pods.
  minReplicas: 1
  # The most.
  maxReplicas: 3
  # Of the sum of the containers' CPU requests, so first raise those to what a busy pod should use.
  targetCPUUtilizationPercentage: 80
  # As in a HorizontalPodAutoscaler. If empty, one pod goes every 5 minutes, after 15 of low load.
  behavior: {}

global:
  # A registry for every image. It replaces the host of `image.repository`, or comes before a name that has none.
  imageRegistry: ""

image:
  # Where you pushed the image.
  repository: spokegate
  # The chart's version, if empty.
  tag: ""
  # `sha256:...`. It overrides the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
# Each is `{name: ...}`.
imagePullSecrets: []

envoy:
  # Worker threads. Give it one for each core that it may use.
  concurrency: 1
  # From `trace` to `off`. `debug` and `trace` apply to connections, pools, clusters and DNS, whose loggers print no header or key.
  logLevel: warn
  # How long streams may continue once the pod is terminating.
  drainGrace: 30s
  # Envoy sheds load as its heap nears this. If 0, four fifths of its memory limit.
  maxHeapBytes: 0
  # Envoy's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}

sidecar:
  # A level, or a filter as in `RUST_LOG`.
  logLevel: info
  # The sidecar's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 256Mi}

logging:
  # `text` or `json`, for each container's log.
  format: text

serviceAccount:
  # Annotations for the agent's ServiceAccount, as a cloud's workload identity needs them.
  annotations: {}
  # Labels for it.
  labels: {}

# `SingleStack`, `PreferDualStack` or `RequireDualStack`, for the Service. The pods listen on both families.
serviceIPFamilyPolicy: ""
# `IPv4`, `IPv6` or both, the primary one first.
serviceIPFamilies: []

# Labels for every object.
commonLabels: {}
# Annotations for every object.
commonAnnotations: {}
# Labels for the pods.
podLabels: {}
# Annotations for the pods.
podAnnotations: {}
# Environment variables for both containers, as in a pod. The chart keeps each `value` in a Secret, unless it has a `$(VARIABLE)` to expand.
extraEnv: []
# More volumes, as in a pod.
volumes: []
# Where the sidecar and Envoy mount them.
volumeMounts: []
# As in a pod.
hostAliases: []
# A pod's `dnsPolicy`.
podDnsPolicy: ""
# A pod's `dnsConfig`.
podDnsConfig: {}
# As in a pod.
nodeSelector: {}
# As in a pod.
tolerations: []
# As in a pod.
affinity: {}
# If empty, the pods spread over nodes and zones where they can. One with no `labelSelector` gets that of the pods.
topologySpreadConstraints: []
# As in a pod.
priorityClassName: ""
# It sets no `runAsUser`, since OpenShift assigns one.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
# Applies to both containers.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podDisruptionBudget:
  # It is created only for two replicas or more, so that it never blocks a node's drain.
  enabled: true
  # A number or a percentage.
  maxUnavailable: 1
