{{- define "spokegate.hub.clusterRules" }}
- apiGroups: [spokegate.io]
  resources: [spokes]
  verbs: [get, list, watch, patch]
- apiGroups: [spokegate.io]
  resources: [spokes/status]
  verbs: [patch, update]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.enableServiceProxy }}
- apiGroups: [proxy.open-cluster-management.io]
  resources: [managedproxyserviceresolvers]
  verbs: [get, list, watch]
- apiGroups: [proxy.open-cluster-management.io]
  resources: [managedproxyserviceresolvers/status]
  verbs: [patch, update]
{{- end }}
{{- if .Values.userServer.enabled }}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
# The keys that sign the hub's tokens tell those from a managed cluster's.
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
# Also with the gate off: a GKE identity always needs `connect`.
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}
{{- end }}

{{- /*
A role of its own, which an earlier chart does not have. When a rollback is refused for a Lock, Helm has already put
back the other roles, and the running hub must still read the Locks.
*/ -}}
{{- define "spokegate.hub.accessRules" }}
- apiGroups: [spokegate.io]
  resources: [accesspolicies, locks]
  verbs: [get, list, watch]
- apiGroups: [spokegate.io]
  resources: [accessrequests]
  verbs: [get, list, watch, create, delete]
- apiGroups: [spokegate.io]
  resources: [accesspolicies/status, accessrequests/status]
  verbs: [patch, update]
{{- end }}

{{- define "spokegate.hub.namespaceRules" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
{{- end }}

{{- /* The gateway's URL and CA, from which `spokegate kubeconfig` works for any user. */ -}}
{{- define "spokegate.hub.publicRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [spokegate-ca]
  verbs: [get]
{{- end }}

{{- include "spokegate.roleAndBinding" (dict "root" . "name" "spokegate-hub" "clusterWide" true "rules" (include "spokegate.hub.clusterRules" .)) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" "spokegate-hub-access" "clusterWide" true "rules" (include "spokegate.hub.accessRules" .)) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" "spokegate-hub" "rules" (include "spokegate.hub.namespaceRules" .)) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" "spokegate-ca-reader" "groups" .Values.caReaderGroups "rules" (include "spokegate.hub.publicRules" .)) }}
{{- include "spokegate.caSourceRoles" (dict "root" . "sources" .Values.clientCA.sources) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "spokegate.metadata" (dict "root" . "name" "spokegate-connect" "clusterWide" true) }}
rules:
  - apiGroups: [spokegate.io]
    resources: [spokes]
    verbs: [connect]
