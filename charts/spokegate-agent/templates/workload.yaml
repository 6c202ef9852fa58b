{{- $v := .Values }}
{{- $_ := required "clusterName is not set: pass the values that `spokegate join <cluster>` prints, or upgrade with --reset-then-reuse-values" $v.clusterName }}
{{- if and $v.joinBundle $v.existingSecret }}
{{- fail "both joinBundle and existingSecret are set: keep the one that holds this cluster's bundle" }}
{{- end }}
{{- if not $v.passThrough }}
{{- fail "passThrough is missing. --reuse-values keeps the looser defaults of the older chart: upgrade with --reset-then-reuse-values" }}
{{- end }}
{{- $only := $v.identity.impersonateOnly }}
{{- if and $only.users (not $only.groups) (not $v.identity.prefix) }}
{{- fail "identity.impersonateOnly.users alone lets the hub name any group: list the groups in identity.impersonateOnly.groups ([system:authenticated] allows no other), or set identity.prefix" }}
{{- end }}
{{- if and $only.groups (not $only.users) (not $v.identity.prefix) }}
{{- fail "identity.impersonateOnly.groups alone lets the hub name any user: list the users in identity.impersonateOnly.users, or set identity.prefix" }}
{{- end }}
{{- if $v.identity.unfilteredGroups }}
{{- fail "identity.unfilteredGroups was removed. Take it out of your values, and bind the mapped group instead, as in bindings: [{clusterRole: cluster-admin, groups: [\"cluster:hub:system:masters\"]}]" }}
{{- end }}

{{- $settings := pick $v "clusterName" "identitySecret" "impersonator" "enableKubeApiProxy" "enableServiceProxy" "enableImpersonation" "passThrough" "access" "cacheSeconds" "allowExternalName" "allowedRawDestinations" "limits" }}
{{- $_ := set $settings "hub" (include "spokegate.set" $v.hub | fromJson) }}
{{- $_ := set $settings "proxy" (include "spokegate.set" (omit $v.proxy "httpsProxy") | fromJson) }}
{{- $env := include "spokegate.set" (dict "HTTPS_PROXY" ($v.proxy.httpsProxy | default "")) | fromJson }}
{{- /* Helm replaces a list, so these are not the value's default: one more prefix would drop them all. */}}
{{- $reserved := list "system:" "kubeadm:" "eks:" "kube:" "cluster-admins" "dedicated-admins" }}
{{- $reserved = concat $reserved ($v.identity.reservedPrefixes | default list) | uniq }}
{{- $_ := set $settings "identity" (set (omit $v.identity "unfilteredGroups") "reservedPrefixes" $reserved) }}
{{- /* If the hub's permissions are restricted, Services default to an RBAC check too. */}}
{{- $narrowed := or $v.identity.prefix $only.users $only.groups (not $v.enableImpersonation) }}
{{- $access := $v.services.loosestAccess | default (ternary "open" "rbac" (not $narrowed)) }}
{{- $_ := set $settings "services" (set (omit $v.services "createServiceAccounts") "loosestAccess" $access) }}
{{- $_ := set $settings "joinSecret" ($v.existingSecret | default $v.joinSecret) }}
{{- $_ := set $settings "envoy" (include "spokegate.envoySettings" $v.envoy | fromJson) }}
{{- $_ := set $settings "sidecar" (dict "memoryLimitBytes" (include "spokegate.memoryLimit" $v.sidecar | int64)) }}
{{- $_ := set $settings "namespace" .Release.Namespace }}

{{- include "spokegate.workload" (dict "root" . "role" "agent" "settings" (toYaml $settings) "envoyPorts" (dict "hub" 7443) "sidecarPorts" (dict) "sidecarEnv" $env) }}
{{- with $v.joinBundle }}
---
apiVersion: v1
kind: Secret
{{ include "spokegate.metadata" (dict "root" $ "name" $v.joinSecret) }}
data:
  bundle: {{ b64enc . | quote }}
{{- end }}
