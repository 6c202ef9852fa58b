{{- /*
RBAC for binding the roles of AccessPolicies. Each ClusterRole also owns the bindings that it allows, so they are
garbage-collected with it. The agent never updates a binding.
*/ -}}

{{- define "spokegate.agent.bindingRules" }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [{{ .resource }}]
  verbs: [get, list, watch, create, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: {{ toJson .roles }}
  verbs: [bind]
# Its UID goes into each ownerReference.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ quote .name }}]
  verbs: [get]
{{- if eq .resource "rolebindings" }}
# A namespace may be created later.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- $access := .Values.access | default dict }}
{{- if and $access.clusterRoles $access.namespaces }}
{{- $name := printf "spokegate-agent:%s:role-bindings" .Release.Namespace }}
{{- $rules := include "spokegate.agent.bindingRules" (dict "name" $name "resource" "rolebindings" "roles" $access.clusterRoles) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" $name "clusterWide" true "rules" $rules) }}
{{- end }}
{{- if $access.clusterWideRoles }}
{{- $name := printf "spokegate-agent:%s:cluster-role-bindings" .Release.Namespace }}
{{- $rules := include "spokegate.agent.bindingRules" (dict "name" $name "resource" "clusterrolebindings" "roles" $access.clusterWideRoles) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" $name "clusterWide" true "rules" $rules) }}
{{- end }}
