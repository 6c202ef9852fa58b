# Gives each cluster the identifiers that route konnectivity clients to its API server.
enableKubeApiProxy: true
# Serves Service URLs, and watches ManagedProxyServiceResolvers.
enableServiceProxy: true
# Lets hub-authenticated callers reach API servers. Without it only a cluster's own tokens do.
enableImpersonation: true
# The namespace in the identifier `host=<cluster>.<namespace>`.
spokeAddonNamespace: open-cluster-management-cluster-proxy

# The Services that callers may reach. If empty, the chart leaves the ConfigMap to you.
exposedServices: []
# The ConfigMap that lists them.
exposedServicesConfigMapName: cluster-proxy-exposed-services

# The hub groups that may read the gateway's URL and CA, as the CLI does. If empty, bind the Role `spokegate-ca-reader` yourself.
caReaderGroups: ["system:authenticated"]

userServer:
  # Serves callers.
  enabled: true
  # The gateway's external URL, such as `https://gateway.example.com`. Its host is in the serving certificate.
  url: ""
  # More names and addresses for the serving certificate.
  additionalSANs: []
  # Also serve each cluster as `<cluster>.<domain>`.
  domain: ""
  # cluster-proxy's is `cluster-proxy-addon-user`.
  serviceName: spokegate
  # Where the hub keeps the serving certificate that it issues.
  servingSecretName: spokegate-serving-cert
  # A TLS Secret to serve in place of that one, as cert-manager writes it. It is reloaded live.
  existingSecret: ""
  # Every connection must begin with a PROXY protocol header.
  proxyProtocol: false
  service:
    # `ClusterIP`, `NodePort` or `LoadBalancer`.
    type: ClusterIP
    # The port that callers dial.
    port: 9092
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
  ingress:
    # An Ingress for the host of `url`, and `*.<domain>`. Its controller must pass TLS through, which ingress-nginx does not for a wildcard.
    enabled: false
    # The IngressClass.
    className: ""
    # Those for ingress-nginx, HAProxy and OpenShift are set already.
    annotations: {}
  tlsRoute:
    # A Gateway API TLSRoute for the host of `url`, and `*.<domain>`.
    enabled: false
    # For `v1`, an alpha version is used if Helm sees that the cluster serves only that.
    apiVersion: gateway.networking.k8s.io/v1
    # Listeners in the mode `Passthrough`.
    parentRefs: []

proxyServer:
  # The name or address at which agents reach the hub. If empty, that of the load balancer.
  entrypointAddress: ""
  # Short for `service.type: LoadBalancer`.
  entrypointLoadBalancer: false
  # The port that agents dial, and that of the Service.
  port: 8091
  # More addresses for agents, each as `host:port`.
  addresses: []
  # The Service for tunnels.
  serviceName: spokegate-tunnels
  # The headless Service by which replicas discover each other.
  peerServiceName: spokegate-peers
  # Every tunnel must begin with a PROXY protocol header.
  proxyProtocol: false
  service:
    # `ClusterIP`, `NodePort` or `LoadBalancer`.
    type: ClusterIP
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
  ingress:
    # An Ingress for `entrypointAddress`. Its controller must pass TLS through.
    enabled: false
    # The IngressClass.
    className: ""
    # Those for ingress-nginx, HAProxy and OpenShift are set already.
    annotations: {}
  tlsRoute:
    # A Gateway API TLSRoute for `entrypointAddress`.
    enabled: false
    # For `v1`, an alpha version is used if Helm sees that the cluster serves only that.
    apiVersion: gateway.networking.k8s.io/v1
    # Listeners in the mode `Passthrough`.
    parentRefs: []

authentication:
  # Cache TTL of TokenReview and SubjectAccessReview results.
  cacheSeconds: 10
  # How long an exec, port-forward, followed log or Service stream outlives its expired credential, counted from when its user last authenticated with any.
  expiredStreamGrace: 4h
  # The audiences that a hub token must have. If empty, the API server's own.
  tokenAudiences: []
  # OIDC issuers, as under `jwt` in a Kubernetes AuthenticationConfiguration.
  jwt: []
  # The public clients for `spokegate login`, each as `{issuer, clientID, publicClientSecret, scopes}`. Anyone can read them. `issuer` must be in `jwt`, with `clientID` among its audiences. `scopes` defaults to `openid`, `email`, `profile` and `offline_access`.
  login: []

gate:
  # Callers need the verb `connect` on the Spoke. The ClusterRole `spokegate-connect` has it for all.
  enabled: false

compression:
  # More resources whose reads are compressed on a slow link, such as `configmaps` or `applications.argoproj.io`.
  # The length of a compressed answer can leak its content, so `secrets` is refused.
  extraResources: []

fleet:
  # Serves `/_fleet/`, from a third container: `spokegate login`, the list of clusters, and queries of many clusters.
  enabled: true
  # Open requests of one caller under `/_fleet/`, on each Envoy worker.
  requestsPerCaller: 128
  # Open requests to clusters for one caller's queries, on each replica. A watch takes one for each cluster.
  streamsPerCaller: 5000
  # A level, or a filter as in `RUST_LOG`.
  logLevel: info
  # That container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}

tlsConfig:
  # `VersionTLS12` or `VersionTLS13`, for callers and konnectivity clients. Agents and replicas always use TLS 1.3.
  minTLSVersion: VersionTLS12
  # For TLS 1.2, by their IANA names. If empty, the six with ECDHE and AES-GCM or ChaCha20. A certificate that the hub issues needs an `ECDSA` one.
  cipherSuites: []

clientCA:
  # CAs of callers' certificates besides the labelled ones, each as `{kind, namespace, name, key}`.
  sources: []

certificates:
  # Lifetime of the fleet CA.
  caLifetime: 3650d
  # Lifetime of the hub's leaf certificates for agents and peers.
  hubLifetime: 30d
  # Lifetime of an agent's leaf certificate.
  agentLifetime: 365d
  # Lifetime of a join bundle.
  joinLifetime: 24h
  # Lifetime of the serving CA.
  servingCaLifetime: 3650d
  # Lifetime of the serving certificate.
  servingLifetime: 90d
  # How long a stage of a CA rotation waits for the last agent.
  stageDeadline: 7d
  # A TLS Secret that holds your own fleet CA.
  existingCASecret: ""

konnectivity:
  # Offers the client protocols of apiserver-network-proxy: raw TCP, with no identity.
  enabled: false
  # A Secret whose `ca.crt` verifies those clients. Required.
  clientCASecret: ""
  # A TLS Secret to present to them, in place of the serving certificate.
  servingSecret: ""
  # The Service for them.
  serviceName: spokegate-konnectivity
  service:
    # `ClusterIP`, `NodePort` or `LoadBalancer`.
    type: ClusterIP
    # The port that clients dial.
    port: 8090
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

audit:
  # One JSON line for each request, in the Envoy container's log.
  enabled: true
  # Also record the first KiB of the command of each `kubectl exec`. A command may hold secrets.
  commands: false
  # Also keep every record here: `s3://bucket/prefix`, `gs://bucket/prefix`, `az://container/prefix` or `file:///folder`.
  store: ""
  # Delete records and recordings from the store at this age, such as `90d` or `7y`. If empty, nothing is deleted.
  retention: ""
  # The URL of the store's server, if it is not the cloud's own.
  endpoint: ""
  # PEM certificates that verify that server, besides the system's.
  certificateAuthority: ""
  # A Secret whose keys become the fleet API's environment, such as `AWS_ACCESS_KEY_ID`. Not needed with workload identity.
  credentialsSecret: ""
  s3:
    # The bucket's region; `us-east-1` if empty.
    region: ""
    # For workload identity: an IAM role that trusts the ServiceAccount `spokegate-hub`.
    roleARN: ""
  azure:
    # The storage account.
    account: ""
    # For workload identity: a managed identity with a federated credential for the ServiceAccount `spokegate-hub`.
    clientID: ""
    # That identity's tenant.
    tenantID: ""
  folder:
    # The volume of a `file://` store, such as `{persistentVolumeClaim: {claimName: audit}}`. Several replicas must share one.
    volume: {}
    # The size of the claim that a single replica gets if no volume is given.
    size: 10Gi
  spool:
    # Each replica's volume for what the store does not have yet. Records may take 40% of it, and recordings 40%.
    size: 2Gi
    # A PersistentVolume, which makes the hub a StatefulSet. With false, deleting a pod during an outage loses its spool.
    persistent: true
    # Of the claims that the chart makes. The cluster's default, if empty.
    storageClassName: ""
    # With a full spool, `refuse` requests, or `drop` records and count them.
    whenFull: refuse
    # How often each replica uploads its records. The loss of its volume takes those since.
    uploadInterval: 5s

recording:
  # Record exec and attach to the audit store: `off`, `bestEffort` or `required`. A Spoke may ask for a stricter mode.
  mode: "off"
  # Also record what is typed, which may hold passwords.
  keystrokes: false
  # Let a port-forward through where recording is required.
  allowPortForward: false

tracing:
  # `host:port` of an OpenTelemetry collector that accepts OTLP over gRPC.
  otlpEndpoint: ""
  # The share of requests that is traced.
  samplePercent: 1

limits:
  # Open requests to one cluster, on each Envoy worker.
  streamsPerCluster: 10000
  # Open requests of one caller, on each Envoy worker.
  streamsPerCaller: 50000
  # TokenReviews and other lookups in flight for clients not recently authenticated.
  pendingReviews: 1000
  # Rate limit of those lookups, per second.
  reviewsPerSecond: 1000

ocm:
  # Runs as an Open Cluster Management add-on: each accepted cluster of the Placement gets an agent and a Spoke.
  enabled: false
  # The ManagedClusterSets that the chart binds, and from which its Placement selects.
  clusterSets: [global]
  # More of that Placement's spec: `predicates`, `tolerations`, `numberOfClusters` or `decisionStrategy`.
  placement: {}
  # How a change of the AddOnDeploymentConfig is rolled out, as in a ClusterManagementAddOn. If empty, to all clusters at once.
  rolloutStrategy: {}
  # The AddOnDeploymentConfig of clusters whose ManagedClusterAddOn names none, as `{namespace, name}`.
  defaultConfig: {}
  # The keys of the ManagedCluster labels to copy to the Spoke, under `reported.spokegate.io/`.
  labels: []
  # The agent chart's `identity`, `services`, `passThrough`, `access`, `bindings`, `allowExternalName` and `enable*` values. `clusterSets.<name>` overrides them for the members of one set.
  agentValues: {}

integrations:
  # Where the pod for `ocm`, `clusterProfiles` and `argocd` runs. If empty, the release's namespace with `-integrations`. It needs its own copy of `imagePullSecrets`.
  namespace: ""
  # The chart creates that namespace.
  createNamespace: true
  # How many pods run. Only the leader writes.
  replicas: 1
  # A level, or a filter as in `RUST_LOG`.
  logLevel: info
  # The pod's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 512Mi}

clusterProfiles:
  # Publishes each cluster's gateway URL in a ClusterProfile.
  enabled: false
  # Each gets a profile for every Spoke. If empty, the release's namespace, or none with `ocm.enabled`, where OCM's profiles get the access provider.
  namespaces: []
  # The gateway's URL in the profiles. If empty, `userServer.url`, or else that of the Service.
  gatewayURL: ""

argocd:
  # Keeps an Argo CD cluster Secret for each chosen Spoke.
  enabled: false
  # Argo CD's namespace. The integrations pod may read and write all its Secrets.
  namespace: argocd
  # Chooses the Spokes, with `matchLabels` and `matchExpressions`. If empty, all.
  selector: {}
  # The keys under `reported.spokegate.io/` that are copied to the Secrets, and may be in `selector`. A managed cluster can write these labels.
  reportedLabels: []
  # The gateway's URL in the Secrets. If empty, `userServer.url`, or else that of the Service.
  gatewayURL: ""
  # Where Argo CD's pods have the CLI.
  command: /spokegate/spokegate
  # Where they have their hub token.
  tokenFile: /var/run/secrets/spokegate/token

deletionPolicy:
  # Admission policies refuse to delete a joined Spoke that is not suspended, and the Spoke CRD. A Spoke with `agentPublicKey` or `agentIssuer` is exempt if its agent is newer than 0.1.0, since that rejoins automatically.
  enabled: true

networkPolicies:
  # Closes every port but those in use, and the peer port to all but the replicas.
  enabled: false
  # The NetworkPolicy peers that may call the gateway. If empty, anyone.
  usersFrom: []
  # Peers that may open tunnels.
  tunnelsFrom: []
  # Peers that may use konnectivity.
  konnectivityFrom: []
  # Peers that may read metrics.
  metricsFrom: []

serviceMonitor:
  # For the Prometheus Operator.
  enabled: false
  # The labels that your Prometheus selects by.
  labels: {}
  # How often it scrapes.
  interval: 30s
  # More fields of each endpoint, such as `relabelings`, `metricRelabelings` and `scrapeTimeout`.
  endpointAdditionalProperties: {}

prometheusRule:
  # The alerts of `files/alerts.yaml`, for the Prometheus Operator.
  enabled: false
  # The labels that your Prometheus selects by.
  labels: {}

dashboard:
  # `files/dashboard.json` in a ConfigMap, with the label `grafana_dashboard` that Grafana's sidecar looks for.
  enabled: false
  # More labels for it.
  labels: {}

# How many pods run. Every one serves, and the number can change at any time.
replicas: 2

autoscaling:
  # A HorizontalPodAutoscaler, in place of `replicas`.
  enabled: false
  # The fewest pods.
  minReplicas: 2
  # The most.
  maxReplicas: 6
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
  concurrency: 2
  # From `trace` to `off`. `debug` and `trace` apply to connections, pools, clusters and DNS, whose loggers print no header or key.
  logLevel: warn
  # How long streams may continue once the pod is terminating.
  drainGrace: 30s
  # Envoy sheds load as its heap nears this. If 0, four fifths of its memory limit.
  maxHeapBytes: 0
  # Envoy's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

sidecar:
  # A level, or a filter as in `RUST_LOG`.
  logLevel: info
  # The sidecar's requests and limits.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 1Gi}

logging:
  # `text` or `json`, for each container's log. Audit lines are always JSON.
  format: text

serviceAccount:
  # Annotations for the hub's ServiceAccount, as GKE's Workload Identity needs them. On EKS and AKS use `audit.s3` and `audit.azure`, whose token only the fleet API gets.
  annotations: {}
  # Labels for it.
  labels: {}

# `SingleStack`, `PreferDualStack` or `RequireDualStack`, for each Service that is not headless. The pods listen on both families.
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
# Environment variables for the sidecar and Envoy, as in a pod. The chart keeps each `value` in a Secret, unless it has a `$(VARIABLE)` to expand.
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
# Applies to each container.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podDisruptionBudget:
  # It is created only for two replicas or more, so that it never blocks a node's drain.
  enabled: true
  # A number or a percentage.
  maxUnavailable: 1
