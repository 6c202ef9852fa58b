{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "spokegate.metadata" (dict "root" $ "name" $.Chart.Name "labels" .labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "spokegate.selector" $ | nindent 6 }}
      app.kubernetes.io/component: peers
  endpoints:
    {{- include "spokegate.metricsEndpoint" (dict "port" "health" "monitor" .) | nindent 4 }}
    {{- if include "spokegate.hasFleetApi" $ }}
    {{- include "spokegate.metricsEndpoint" (dict "port" "fleet-health" "monitor" .) | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "spokegate.metadata" (dict "root" . "name" .Chart.Name "labels" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "spokegate.metadata" (dict "root" . "name" "spokegate-dashboard" "labels" (merge (dict) (.Values.dashboard.labels | default dict) (dict "grafana_dashboard" "1"))) }}
data:
  spokegate.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
