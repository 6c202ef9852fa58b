{{- with .Values.networkPolicies }}
{{- if .enabled }}
{{- $selector := include "spokegate.selector" $ | fromYaml }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "spokegate.metadata" (dict "root" $ "name" $.Chart.Name) }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  # Egress stays open: the chart cannot know where the API server, issuers, direct agents and the audit store are.
  policyTypes: [Ingress]
  ingress:
    {{- include "spokegate.ingressRule" (dict "port" 8091 "from" .tunnelsFrom) | nindent 4 }}
    {{- include "spokegate.ingressRule" (dict "port" 8092 "from" (list (dict "podSelector" (dict "matchLabels" $selector)))) | nindent 4 }}
    {{- include "spokegate.healthRule" $ | nindent 4 }}
    {{- if include "spokegate.hasFleetApi" $ }}
    {{- include "spokegate.ingressRule" (dict "port" 9091 "from" .metricsFrom) | nindent 4 }}
    {{- end }}
    {{- if $.Values.userServer.enabled }}
    {{- include "spokegate.ingressRule" (dict "port" 9092 "from" .usersFrom) | nindent 4 }}
    {{- end }}
    {{- if $.Values.konnectivity.enabled }}
    {{- include "spokegate.ingressRule" (dict "port" 8090 "from" .konnectivityFrom) | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
