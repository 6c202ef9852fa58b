{{- /* RBAC of the ServiceAccount that sends callers' requests: `impersonate` only. */ -}}

{{- define "spokegate.agent.impersonationRules" }}
{{- if not .only.users }}
- apiGroups: [""]
  resources: [users, serviceaccounts]
  verbs: [impersonate]
{{- else }}
# The agent probes its API server as the last of these, a user with no binding.
- apiGroups: [""]
  resources: [users]
  resourceNames: {{ append .people "spokegate:probe" | toJson }}
  verbs: [impersonate]
{{- end }}
- apiGroups: [""]
  resources: [groups]
  {{- with .only.groups }}
  resourceNames: {{ append . "system:authenticated" | uniq | toJson }}
  {{- end }}
  verbs: [impersonate]
# uids and every userextras/<key>. Extras cannot be listed: any authenticator may add one.
- apiGroups: [authentication.k8s.io]
  resources: ["*"]
  verbs: [impersonate]
{{- end }}

{{- if .Values.enableImpersonation }}
{{- $only := .Values.identity.impersonateOnly }}
{{- $name := printf "spokegate-impersonator:%s" .Release.Namespace }}

{{- /* The API server checks a ServiceAccount's user name as that object, in its namespace. */}}
{{- $people := list }}
{{- $accounts := dict }}
{{- range $only.users }}
{{- if regexMatch "^system:serviceaccount:[^:]+:[^:]+$" . }}
{{- $parts := splitList ":" . }}
{{- $_ := set $accounts (index $parts 2) (append (get $accounts (index $parts 2) | default list) (index $parts 3)) }}
{{- else }}
{{- $people = append $people . }}
{{- end }}
{{- end }}

{{- $rules := include "spokegate.agent.impersonationRules" (dict "only" $only "people" $people) }}
{{- include "spokegate.roleAndBinding" (dict "root" . "name" $name "clusterWide" true "account" .Values.impersonator "rules" $rules) }}
{{- range $namespace, $names := $accounts }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "serviceaccounts") "resourceNames" $names "verbs" (list "impersonate") }}
{{- include "spokegate.roleAndBinding" (dict "root" $ "name" $name "namespace" $namespace "account" $.Values.impersonator "rules" (toYaml (list $rule))) }}
{{- end }}
{{- end }}
