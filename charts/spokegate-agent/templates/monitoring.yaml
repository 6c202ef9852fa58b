{{- with .Values.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "spokegate.metadata" (dict "root" $ "name" $.Chart.Name "labels" .labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "spokegate.selector" $ | nindent 6 }}
  podMetricsEndpoints:
    {{- include "spokegate.metricsEndpoint" (dict "port" "health" "monitor" .) | nindent 4 }}
{{- end }}
{{- end }}
