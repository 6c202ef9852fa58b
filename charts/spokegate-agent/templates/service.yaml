{{- if .Values.service.enabled }}
{{- /* The hub must reach an agent that is not ready, since that is how it joins. */}}
{{- include "spokegate.service" (dict "root" . "name" .Chart.Name "service" .Values.service "target" "hub" "targetPort" 7443 "beforeReady" true) }}
{{- end }}
