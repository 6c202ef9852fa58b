{{- /* Ingresses and TLSRoutes. TLS must pass through: the hub verifies the certificates of callers and agents itself. */ -}}
{{- $v := .Values }}
{{- $userHosts := list }}
{{- with $v.userServer.url }}{{ $userHosts = append $userHosts (urlParse .).hostname }}{{ end }}
{{- with $v.userServer.domain }}{{ $userHosts = append $userHosts (printf "*.%s" .) }}{{ end }}
{{- $doors := list (dict "key" "proxyServer" "needs" "entrypointAddress" "hosts" (compact (list $v.proxyServer.entrypointAddress)) "port" $v.proxyServer.port) }}
{{- if $v.userServer.enabled }}
{{- $doors = append $doors (dict "key" "userServer" "needs" "url" "hosts" $userHosts "port" $v.userServer.service.port) }}
{{- end }}

{{- range $door := $doors }}
{{- $server := get $v .key }}
{{- if and (or $server.ingress.enabled $server.tlsRoute.enabled) (not .hosts) }}
{{- fail (printf "an Ingress or TLSRoute for %s needs a host: set %s.%s" .key .key .needs) }}
{{- end }}
{{- if $server.ingress.enabled }}
{{- $passthrough := dict
  "nginx.ingress.kubernetes.io/ssl-passthrough" "true"
  "haproxy.org/ssl-passthrough" "true"
  "route.openshift.io/termination" "passthrough" }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "spokegate.metadata" (dict "root" $ "name" $server.serviceName "annotations" (merge (dict) ($server.ingress.annotations | default dict) $passthrough)) }}
spec:
  {{- with $server.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    {{- range .hosts }}
    - host: {{ lower . | quote }}
      http:
        paths:
          - pathType: ImplementationSpecific
            backend:
              service: {name: {{ quote $server.serviceName }}, port: {number: {{ int $door.port }}}}
    {{- end }}
{{- end }}
{{- if $server.tlsRoute.enabled }}
{{- if not $server.tlsRoute.parentRefs }}
{{- fail (printf "%s.tlsRoute.parentRefs must name the Gateway that the route belongs to" .key) }}
{{- end }}
{{- /* Gateway API before 1.5 has no v1. */}}
{{- $version := $server.tlsRoute.apiVersion }}
{{- if eq $version "gateway.networking.k8s.io/v1" }}
{{- range list "v1alpha2" "v1alpha3" "v1" }}
{{- $served := printf "gateway.networking.k8s.io/%s" . }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/TLSRoute" $served) }}{{ $version = $served }}{{ end }}
{{- end }}
{{- end }}
---
apiVersion: {{ $version }}
kind: TLSRoute
{{ include "spokegate.metadata" (dict "root" $ "name" $server.serviceName) }}
spec:
  parentRefs: {{ toJson $server.tlsRoute.parentRefs }}
  hostnames: {{ toJson .hosts | lower }}
  rules:
    - backendRefs: [{name: {{ quote $server.serviceName }}, port: {{ int .port }}}]
{{- end }}
{{- end }}
