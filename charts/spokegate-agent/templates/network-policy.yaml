{{- with .Values.networkPolicies }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "spokegate.metadata" (dict "root" $ "name" $.Chart.Name) }}
spec:
  podSelector:
    matchLabels:
      {{- include "spokegate.selector" $ | nindent 6 }}
  # Egress stays open: the chart cannot know where the hub, the API server and exposed Services are.
  policyTypes: [Ingress]
  ingress:
    {{- include "spokegate.healthRule" $ | nindent 4 }}
    {{- if $.Values.service.enabled }}
    {{- include "spokegate.ingressRule" (dict "port" 7443 "from" .hubFrom) | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
