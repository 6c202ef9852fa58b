{{- $v := .Values }}
{{- $_ := required "clusterName is not set: pass the values that `spokegate join <cluster>` prints, or upgrade with --reuse-values" $v.clusterName }}
{{- if and $v.joinBundle $v.existingSecret }}
{{- fail "both joinBundle and existingSecret are set: keep the one that holds this cluster's bundle" }}
{{- end }}
{{- if $v.identity.unfilteredGroups }}
{{- fail "identity.unfilteredGroups was removed. Take it out of your values, and bind the mapped group instead, as in bindings: [{clusterRole: cluster-admin, groups: [\"cluster:hub:system:masters\"]}]" }}
{{- end }}

{{- $settings := pick $v "clusterName" "identitySecret" "impersonator" "enableKubeApiProxy" "enableServiceProxy" "enableImpersonation" "passThrough" "cacheSeconds" "allowExternalName" "allowedRawDestinations" "limits" }}
{{- range $key := list "hub" "proxy" }}
{{- $_ := set $settings $key (include "spokegate.set" (get $v $key) | fromJson) }}
{{- end }}
{{- $_ := set $settings "identity" (omit $v.identity "unfilteredGroups") }}
{{- $_ := set $settings "services" (omit $v.services "createServiceAccounts") }}
{{- $_ := set $settings "joinSecret" ($v.existingSecret | default $v.joinSecret) }}
{{- $_ := set $settings "envoy" (include "spokegate.envoySettings" $v.envoy | fromJson) }}
{{- $_ := set $settings "sidecar" (dict "memoryLimitBytes" (include "spokegate.memoryLimit" $v.sidecar | int64)) }}
{{- $_ := set $settings "namespace" .Release.Namespace }}

{{- include "spokegate.workload" (dict "root" . "role" "agent" "settings" (toYaml $settings) "envoyPorts" (dict "hub" 7443) "sidecarPorts" (dict)) }}
{{- with $v.joinBundle }}
---
apiVersion: v1
kind: Secret
{{ include "spokegate.metadata" (dict "root" $ "name" $v.joinSecret) }}
data:
  bundle: {{ b64enc . | quote }}
{{- end }}
