{{- /* Named templates of the integrations pod. */ -}}

{{- define "spokegate.integrations.namespace" -}}
{{- $namespace := .Values.integrations.namespace | default (printf "%s-integrations" .Release.Namespace) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "integrations.namespace is the gateway's, where the gateway could get a token of any ServiceAccount: name another" }}
{{- end }}
{{- $namespace }}
{{- end }}

{{- /* A role for that pod, and its binding. Takes root, name and rules (YAML), and namespace or clusterWide. */ -}}
{{- define "spokegate.integrations.role" -}}
{{- $account := dict "account" "spokegate-integrations" "accountNamespace" (include "spokegate.integrations.namespace" .root) }}
{{- range $key, $value := . }}{{ $_ := set $account $key $value }}{{ end }}
{{- include "spokegate.roleAndBinding" $account }}
{{- end }}
