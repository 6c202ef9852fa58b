# Each row becomes a cluster in a set of its own. `agent` is that set's entry in ocm.agentValues, and is given to the
# agent chart too. `config` is the cluster's AddOnDeploymentConfig, and `chart` the values that it stands for.
# $CA is a certificate, and $BASE64_CA the same in base64.
defaults: {}
switched-off:
  agent:
    enableKubeApiProxy: false
    enableServiceProxy: false
    enableImpersonation: false
    services:
      extraCAs: [{kind: Secret, name: roots}]
      tokens: [{serviceAccount: reader, services: [a/b]}]
pass-through-only:
  agent:
    enableServiceProxy: false
    passThrough: {serviceAccounts: [ci/*], all: true}
prefixed:
  agent:
    identity:
      prefix: "hub:"
      reservedPrefixes: ["corp:", "system:"]
      machineGroups: [robots]
      allowedUsers: ["null", "Zoë"]
      allowedGroups: ["1e3"]
      deniedUsers: ["*"]
      deniedGroups: ["# a: b"]
      impersonateOnly: {groups: ["hub:dev"]}
narrowed:
  agent:
    identity:
      impersonateOnly:
        users: [alice, "system:serviceaccount:ci:a", "system:serviceaccount:ci:b", "system:serviceaccount:cd:c", "system:serviceaccount::d"]
        groups: ["system:authenticated", dev]
    services: {loosestAccess: authenticated}
with-services:
  agent:
    allowExternalName: true
    services:
      allow: [monitoring/*]
      deny: [monitoring/alertmanager]
      extraCAs:
        - {kind: Secret, namespace: default, name: roots, key: a.pem}
        - {kind: Secret, namespace: default, name: roots, key: b.pem}
        - {kind: ConfigMap, name: more}
      tokens:
        - {serviceAccount: reader, services: [monitoring/prometheus], audiences: [prometheus]}
        - {serviceAccount: reader, services: [monitoring/thanos]}
with-access:
  agent:
    access: {clusterRoles: [view, "system:aggregate-to-edit"], namespaces: ["team-*", "007"], clusterWideRoles: [view]}
roles-for-no-namespace:
  agent:
    access: {clusterRoles: [view]}
own-accounts:
  agent:
    services: {createServiceAccounts: false, tokens: [{serviceAccount: reader, services: [a/b]}]}
with-bindings:
  agent:
    bindings:
      - {clusterRole: view, users: [alice], groups: [dev, ops]}
      - {clusterRole: view, users: [bob, alice]}
      - {clusterRole: edit, namespace: shop, groups: ["cluster:hub:system:masters"]}
scheduled:
  config:
    agentInstallNamespace: edge-agent
    nodePlacement:
      nodeSelector: {pool: infra}
      tolerations: [{key: infra, operator: Exists, effect: NoSchedule}]
    registries: [{source: spokegate, mirror: mirror.example.com/spokegate}]
    customizedVariables:
      - {name: replicas, value: "2"}
      - {name: logLevel, value: debug}
      - {name: logFormat, value: json}
      - {name: imageTag, value: canary}
      - {name: imagePullSecret, value: mirror}
    resourceRequirements:
      - containerID: "*:*:*"
        resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 1.5Gi}}
      - containerID: deployments:spokegate-agent:sidecar
        resources: {requests: {cpu: 20m, memory: 32Mi}}
      - containerID: daemonsets:*:*
        resources: {limits: {memory: 1M}}
  chart:
    nodeSelector: {pool: infra}
    tolerations: [{key: infra, operator: Exists, effect: NoSchedule}]
    image: {repository: mirror.example.com/spokegate, tag: canary}
    imagePullSecrets: [{name: mirror}]
    replicas: 2
    logging: {format: json}
    envoy:
      resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 1.5Gi}}
    sidecar:
      logLevel: debug
      resources: {requests: {cpu: 20m, memory: 32Mi}, limits: null}
proxied:
  config:
    proxyConfig: {httpProxy: "http://unused:3128", httpsProxy: "https://proxy.example.com:3128", noProxy: .svc, caBundle: $BASE64_CA}
  chart:
    proxy: {httpsProxy: "https://proxy.example.com:3128", noProxy: .svc, ca: $CA}
