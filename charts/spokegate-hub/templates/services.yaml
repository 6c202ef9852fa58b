{{- $v := .Values }}
{{- $tunnels := set (deepCopy $v.proxyServer.service) "port" $v.proxyServer.port }}
{{- if $v.proxyServer.entrypointLoadBalancer }}{{ $_ := set $tunnels "type" "LoadBalancer" }}{{ end }}
{{- include "spokegate.service" (dict "root" . "name" $v.proxyServer.serviceName "service" $tunnels "target" "tunnels" "targetPort" 8091) }}
---
apiVersion: v1
kind: Service
{{ include "spokegate.metadata" (dict "root" . "name" $v.proxyServer.peerServiceName "labels" (dict "app.kubernetes.io/component" "peers")) }}
spec:
  clusterIP: None
  # A replica holds tunnels before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector:
    {{- include "spokegate.selector" . | nindent 4 }}
  ports:
    - {name: peers, port: 8092}
    - {name: health, port: 9090}
    {{- if include "spokegate.hasFleetApi" . }}
    - {name: fleet-health, port: 9091}
    {{- end }}
{{- if $v.userServer.enabled }}
---
{{ include "spokegate.service" (dict "root" . "name" $v.userServer.serviceName "service" $v.userServer.service "target" "users" "targetPort" 9092) }}
{{- end }}
{{- if $v.konnectivity.enabled }}
---
{{ include "spokegate.service" (dict "root" . "name" $v.konnectivity.serviceName "service" $v.konnectivity.service "target" "konnectivity" "targetPort" 8090) }}
{{- end }}
