{{- /* Named templates of both charts, for what differs between platforms. The agent chart has a symlink to this file. */ -}}

{{- /* image.repository, in global.imageRegistry if that is set. As for a runtime, a host has a dot or a port. */ -}}
{{- define "spokegate.repository" -}}
{{- $repository := .Values.image.repository }}
{{- with (.Values.global | default dict).imageRegistry }}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll `^(localhost|[^/]*[.:][^/]*)/` $repository "") }}
{{- end }}
{{- $repository }}
{{- end }}

{{- /* The fewest pods that the release runs. */ -}}
{{- define "spokegate.minReplicas" -}}
{{- int (ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled) }}
{{- end }}

{{- /* The fields that every pod of a release has, as a mapping. */ -}}
{{- define "spokegate.podFields" -}}
{{- $fields := dict "enableServiceLinks" false "securityContext" .Values.podSecurityContext }}
{{- $given := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" "hostAliases" }}
{{- $_ := set $given "dnsPolicy" .Values.podDnsPolicy }}
{{- $_ := set $given "dnsConfig" .Values.podDnsConfig }}
{{- range $key, $value := $given }}
{{- if $value }}{{ $_ := set $fields $key $value }}{{ end }}
{{- end }}
{{- toYaml $fields }}
{{- end }}

{{- /* A constraint with no selector would count no pod, and so spread nothing. */ -}}
{{- define "spokegate.spreadConstraints" -}}
{{- $constraints := deepCopy (.Values.topologySpreadConstraints | default list) }}
{{- if not $constraints }}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
{{- $constraints = append $constraints (dict "topologyKey" . "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway") }}
{{- end }}
{{- end }}
{{- range $constraints }}
{{- if kindIs "invalid" .labelSelector }}
{{- $_ := set . "labelSelector" (dict "matchLabels" (include "spokegate.selector" $ | fromYaml)) }}
{{- end }}
{{- end }}
{{- toJson $constraints }}
{{- end }}

{{- /* An entry of `env` for each container that runs spokegate-sidecar, or nothing. */ -}}
{{- define "spokegate.logFormatEnv" -}}
{{- if eq .Values.logging.format "json" -}}
- {name: SPOKEGATE_LOG_FORMAT, value: json}
{{- end }}
{{- end }}

{{- /* Envoy's flags for the same keys as the sidecar's JSON has, or nothing. `%j` is the escaped message. */ -}}
{{- define "spokegate.envoyLogFormat" -}}
{{- if eq .Values.logging.format "json" }}
{{- toYaml (list "--log-format" `{"timestamp":"%Y-%m-%dT%T.%e%z","level":"%l","target":"%n","message":"%j"}`) }}
{{- end }}
{{- end }}

{{- /* One endpoint of a ServiceMonitor or PodMonitor. Takes port and monitor (the values). */ -}}
{{- define "spokegate.metricsEndpoint" -}}
{{- $ours := dict "port" .port "path" "/metrics" "interval" .monitor.interval -}}
- {{ merge $ours (deepCopy (.monitor.endpointAdditionalProperties | default dict)) | toJson }}
{{- end }}

{{- /* The NetworkPolicy rule of the health port, which the pod of `helm test` asks too. */ -}}
{{- define "spokegate.healthRule" -}}
{{- $from := .Values.networkPolicies.metricsFrom }}
{{- if $from }}
{{- $from = append $from (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" (printf "%s-test" .Chart.Name)))) }}
{{- end }}
{{- include "spokegate.ingressRule" (dict "port" 9090 "from" $from) }}
{{- end }}

{{- /* Takes root, and the workload's kind. */ -}}
{{- define "spokegate.autoscaler" -}}
{{- $root := .root }}
{{- $kind := .kind }}
{{- with $root.Values.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "spokegate.metadata" (dict "root" $root "name" $root.Chart.Name) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: {{ $kind }}, name: {{ $root.Chart.Name }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    - type: Resource
      resource: {name: cpu, target: {type: Utilization, averageUtilization: {{ int .targetCPUUtilizationPercentage }}}}
  {{- /* A pod that goes ends its shells and watches, so by default they go one at a time, and late. */}}
  {{- $slowly := dict "stabilizationWindowSeconds" 900 "policies" (list (dict "type" "Pods" "value" 1 "periodSeconds" 300)) }}
  behavior: {{ .behavior | default (dict "scaleDown" $slowly) | toJson }}
{{- end }}
{{- end }}
{{- end }}
