{{- /* RBAC of the pod's own ServiceAccount. Names outside its namespace include the namespace, so that a cluster can have agents of several hubs. */ -}}

{{- define "spokegate.agent.clusterRules" }}
{{- $passThrough := .Values.passThrough | default dict }}
# Its UID tells this cluster from a clone.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
# The hub passes a token through only if one of these keys signed it.
- nonResourceURLs: [/openid/v1/jwks]
  verbs: [get]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- if or .Values.enableServiceProxy $passThrough.all $passThrough.serviceAccounts }}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
{{- end }}
{{- if .Values.enableServiceProxy }}
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- define "spokegate.agent.namespaceRules" }}
{{- $v := .root.Values }}
# RBAC cannot narrow `create` to a name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ quote $v.identitySecret }}]
  verbs: [get, list, watch, update, patch]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ quote ($v.existingSecret | default $v.joinSecret) }}]
  verbs: [get, list, watch]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if $v.enableServiceProxy }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch]
{{- end }}
{{- if $v.hub.ca }}
# With a token of its own account, it joins a Spoke that has agentIssuer.
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [{{ quote .root.Chart.Name }}]
  verbs: [create]
{{- end }}
{{- with .accounts }}
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: {{ toJson . }}
  verbs: [create]
# A token is void once its ServiceAccount is deleted, so a new one is requested as soon as that is back.
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: {{ toJson . }}
  verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- $v := .Values }}
{{- if eq $v.impersonator .Chart.Name }}
{{- fail "impersonator names the pod's own ServiceAccount: give it another name" }}
{{- end }}
{{- $forServices := list }}
{{- range ternary ($v.services.tokens | default list) (list) $v.enableServiceProxy }}
{{- if has .serviceAccount (list $v.impersonator $.Chart.Name) }}
{{- fail (printf "services.tokens would hand the agent's own credential %s to a Service: name another ServiceAccount" .serviceAccount) }}
{{- end }}
{{- $forServices = append $forServices .serviceAccount | uniq }}
{{- end }}
{{- $forCallers := ternary (list $v.impersonator) (list) $v.enableImpersonation }}

{{- include "spokegate.roleAndBinding" (dict "root" . "name" (printf "spokegate-agent:%s" .Release.Namespace) "clusterWide" true "rules" (include "spokegate.agent.clusterRules" .)) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" "spokegate-agent" "rules" (include "spokegate.agent.namespaceRules" (dict "root" . "accounts" (concat $forCallers $forServices)))) }}
{{- if $v.enableServiceProxy }}
{{- include "spokegate.caSourceRoles" (dict "root" . "sources" $v.services.extraCAs) }}
{{- end }}
{{- range concat $forCallers (ternary $forServices (list) $v.services.createServiceAccounts) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "spokegate.metadata" (dict "root" $ "name" .) }}
automountServiceAccountToken: false
{{- end }}
