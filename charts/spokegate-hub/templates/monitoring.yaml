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
    - {port: health, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}
