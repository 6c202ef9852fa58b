# The hub chart with every option on.
exposedServices:
  - {namespace: monitoring, service: prometheus, port: "9090", protocol: https, access: rbac}
  - {namespace: default, service: web, port: 80, methods: [GET], pathPrefixes: [/api], trustedUI: true}
userServer:
  url: https://gateway.example.com:443
  additionalSANs: [192.0.2.1, "yes"]
  domain: clusters.example.com
  serviceName: cluster-proxy-addon-user
  servingSecretName: cluster-proxy-user-serving-cert
  existingSecret: gateway-tls
  proxyProtocol: true
  service:
    type: LoadBalancer
    port: 443
    nodePort: 30443
    annotations: {example.com/scheme: internal}
    loadBalancerClass: example.com/balancer
    loadBalancerSourceRanges: [192.0.2.0/24]
    externalTrafficPolicy: Local
  ingress: {enabled: true, className: nginx}
  tlsRoute: {enabled: true, parentRefs: [{name: edge}]}
proxyServer:
  entrypointAddress: tunnels.example.com
  entrypointLoadBalancer: true
  port: 443
  addresses: ["[2001:db8::1]:8091"]
  proxyProtocol: true
  ingress: {enabled: true}
  tlsRoute: {enabled: true, parentRefs: [{name: edge}]}
authentication:
  tokenAudiences: [spokegate]
  jwt:
    - issuer:
        url: https://issuer.example.com
        discoveryURL: https://issuer.example.com/discovery
        certificateAuthority: "two\nlines\n"
        audiences: ["1234"]
        audienceMatchPolicy: MatchAny
      claimMappings:
        username: {claim: email, prefix: ""}
        groups: {claim: groups, prefix: "oidc:"}
        uid: {claim: sub}
        extra: [{key: example.com/tenant, valueExpression: claims.tenant}]
      claimValidationRules: [{claim: hd, requiredValue: example.com}]
      userValidationRules: [{expression: "user.username != 'root'", message: not as root}]
  login: [{issuer: "https://issuer.example.com", clientID: "1234", publicClientSecret: "5678", scopes: [openid]}]
tlsConfig: {cipherSuites: [TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384]}
gate: {enabled: true}
clientCA:
  sources:
    - {kind: Secret, namespace: default, name: callers, key: ca.pem}
    - {kind: ConfigMap, namespace: kube-system, name: extension-apiserver-authentication, key: client-ca-file}
certificates: {joinLifetime: 1h 30m, existingCASecret: own-ca}
konnectivity: {enabled: true, clientCASecret: konnectivity-ca, servingSecret: konnectivity-tls}
tracing: {otlpEndpoint: "collector.monitoring:4317", samplePercent: 0.5}
caReaderGroups: [dev, "no"]
networkPolicies:
  enabled: true
  usersFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
