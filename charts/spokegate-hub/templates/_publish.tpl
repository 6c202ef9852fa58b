{{- /* Named templates of `clusterProfiles` and `argocd`. */ -}}

{{- /* The URL that is published. Takes root, and name: the key of the values. */ -}}
{{- define "spokegate.publish.gatewayURL" -}}
{{- $server := .root.Values.userServer }}
{{- if not $server.enabled }}
{{- fail (printf "%s.enabled needs userServer.enabled, since it publishes that server's URL" .name) }}
{{- end }}
{{- $service := printf "https://%s.%s.svc:%d" $server.serviceName .root.Release.Namespace (int $server.service.port) }}
{{- (get .root.Values .name).gatewayURL | default $server.url | default $service | trimSuffix "/" }}
{{- end }}

{{- define "spokegate.clusterProfiles.settings" -}}
{{- $values := .Values.clusterProfiles }}
{{- if $values.enabled }}
{{- $namespaces := $values.namespaces | default (ternary (list) (list .Release.Namespace) .Values.ocm.enabled) }}
{{- $url := include "spokegate.publish.gatewayURL" (dict "root" . "name" "clusterProfiles") }}
{{- toJson (dict "enabled" true "namespaces" (uniq $namespaces) "gatewayURL" $url) }}
{{- else }}
{{- toJson dict }}
{{- end }}
{{- end }}

{{- define "spokegate.argocd.settings" -}}
{{- $values := .Values.argocd }}
{{- if $values.enabled }}
{{- if eq $values.namespace .Release.Namespace }}
{{- fail "argocd.namespace is the gateway's, whose Secrets hold the keys of its CAs: install the two apart" }}
{{- end }}
{{- $selector := $values.selector | default dict }}
{{- $reported := $values.reportedLabels | default list }}
{{- $keys := keys ($selector.matchLabels | default dict) }}
{{- range $selector.matchExpressions }}{{ $keys = append $keys .key }}{{ end }}
{{- range $keys }}
{{- if and (hasPrefix "reported.spokegate.io/" .) (not (has . $reported)) }}
{{- fail (printf "argocd.selector has %s, which a managed cluster can write: select by another label, or list it in argocd.reportedLabels" .) }}
{{- end }}
{{- end }}
{{- $url := include "spokegate.publish.gatewayURL" (dict "root" . "name" "argocd") }}
{{- toJson (merge (dict "selector" $selector "reportedLabels" $reported "gatewayURL" $url) (pick $values "enabled" "namespace" "command" "tokenFile")) }}
{{- else }}
{{- toJson dict }}
{{- end }}
{{- end }}
