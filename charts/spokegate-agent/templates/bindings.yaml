{{- /* One binding for each role and namespace. It is named after its role, since roleRef is immutable. */ -}}
{{- $bindings := dict }}
{{- range .Values.bindings }}
{{- $key := printf "%s/%s" (.namespace | default "") .clusterRole }}
{{- $subjects := get $bindings $key | default list }}
{{- range $kind, $names := dict "User" .users "Group" .groups }}
{{- range $names }}
{{- $subjects = append $subjects (dict "apiGroup" "rbac.authorization.k8s.io" "kind" $kind "name" .) | uniq }}
{{- end }}
{{- end }}
{{- $_ := set $bindings $key $subjects }}
{{- end }}

{{- range $key, $subjects := $bindings }}
{{- $namespace := (splitn "/" 2 $key)._0 }}
{{- $role := (splitn "/" 2 $key)._1 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not $namespace }}Cluster{{ end }}RoleBinding
{{ include "spokegate.metadata" (dict "root" $ "name" (printf "spokegate-users:%s:%s" $.Release.Namespace $role) "namespace" $namespace "clusterWide" (not $namespace)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
