# The agent chart with every option on.
clusterName: "007"
joinBundle: opaque
hub: {addresses: ["tunnels.example.com:443"], ca: "two\nlines\n"}
proxy: {httpsProxy: "https://proxy.example.com:3128", noProxy: "*.example.com,10.0.0.0/8", ca: "two\r\nlines"}
bindings:
  - {clusterRole: "system:aggregate-to-view", namespace: default, users: [alice], groups: ["no"]}
  - {clusterRole: "system:aggregate-to-view", namespace: default, users: ["Zoë, {{ .Chart.Name }}"]}
  - {clusterRole: cluster-admin, groups: [rescue]}
identity:
  prefix: "hub:"
  allowedUsers: ["null"]
  allowedGroups: ["1e3"]
  deniedUsers: ["*"]
  deniedGroups: ["# a: b"]
  impersonateOnly:
    users: [alice, "system:serviceaccount:default:deployer"]
    groups: [dev]
access: {clusterRoles: [edit], namespaces: ["team-*", "007"], clusterWideRoles: [view]}
flowSchema: {enabled: true}
passThrough: {serviceAccounts: ["ci-*/deployer", "*/a.b*"], all: true}
allowExternalName: true
allowedRawDestinations: [10.0.0.0/8]
services:
  allow: [monitoring/*]
  deny: [monitoring/alertmanager]
  loosestAccess: rbac
  extraCAs: [{kind: Secret, namespace: default, name: roots, key: ca.pem}]
  tokens: [{serviceAccount: metrics-reader, services: [monitoring/prometheus], audiences: [prometheus]}]
service: {enabled: true, type: NodePort}
networkPolicies:
  enabled: true
  hubFrom: [{ipBlock: {cidr: 192.0.2.0/24}}]
podMonitor: {enabled: true}
