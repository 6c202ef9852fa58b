{{- $v := .Values }}
{{- if and $v.konnectivity.enabled (not $v.konnectivity.clientCASecret) }}
{{- fail "konnectivity.enabled needs konnectivity.clientCASecret: a Secret whose ca.crt verifies the clients" }}
{{- end }}
{{- include "spokegate.checkLogin" $v.authentication }}

{{- $addresses := $v.proxyServer.addresses | default list }}
{{- with $v.proxyServer.entrypointAddress }}
{{- $host := ternary (printf "[%s]" (trimAll "[]" .)) . (contains ":" .) }}
{{- $addresses = prepend $addresses (printf "%s:%d" $host (int $v.proxyServer.port)) | uniq }}
{{- end }}

{{- $settings := pick $v "enableKubeApiProxy" "enableServiceProxy" "enableImpersonation" "spokeAddonNamespace" "exposedServicesConfigMapName" "authentication" "gate" "compression" "clientCA" "tlsConfig" "limits" }}
{{- $sections := dict
  "userServer" (omit $v.userServer "service" "ingress" "tlsRoute")
  "proxyServer" (set (pick $v.proxyServer "serviceName" "peerServiceName" "proxyProtocol") "addresses" $addresses)
  "certificates" $v.certificates
  "konnectivity" (omit $v.konnectivity "serviceName" "service")
  "tracing" $v.tracing }}
{{- range $key, $section := $sections }}
{{- $_ := set $settings $key (include "spokegate.set" $section | fromJson) }}
{{- end }}
{{- $_ := set $settings "envoy" (include "spokegate.envoySettings" $v.envoy | fromJson) }}
{{- $_ := set $settings "sidecar" (dict "memoryLimitBytes" (include "spokegate.memoryLimit" $v.sidecar | int64)) }}
{{- $fleetApi := not (empty (include "spokegate.hasFleetApi" .)) }}
{{- $_ := set $settings "fleet" (set (pick $v.fleet "requestsPerCaller" "streamsPerCaller") "enabled" $fleetApi) }}
{{- $_ := set $settings "audit" (include "spokegate.auditSettings" . | fromJson) }}
{{- if $v.audit.store }}{{ $_ := set $settings "recording" (include "spokegate.recordingSettings" . | fromJson) }}{{ end }}
{{- $_ := set $settings "namespace" .Release.Namespace }}

{{- $sidecarPorts := dict "tunnels" 8091 "peers" 8092 }}
{{- if $v.konnectivity.enabled }}{{ $_ := set $sidecarPorts "konnectivity" 8090 }}{{ end }}
{{- $envoyPorts := ternary (dict "users" 9092) (dict) $v.userServer.enabled }}
{{- include "spokegate.workload" (dict "root" . "role" "hub" "settings" (toYaml $settings) "envoyPorts" $envoyPorts "sidecarPorts" $sidecarPorts "fleetApi" $fleetApi "audit" (include "spokegate.auditPod" . | fromJson)) }}
