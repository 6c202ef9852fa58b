{{- /*
Templates, so that an upgrade updates them. To delete one would delete every object of its kind, so Helm, Argo CD and
Flux are told to leave them. The resolver's CRD is in crds/ instead: Helm creates that one only if it is
absent, and so never takes it from cluster-proxy.
*/ -}}
{{- $keep := include "spokegate.keep" . | fromYaml }}
{{- range $plural := list "spokes" "accesspolicies" "accessrequests" "locks" }}
{{- with $.Files.Get (printf "files/%s.yaml" $plural) | fromYaml }}
---
{{ include "spokegate.metadata" (dict "root" $ "name" .metadata.name "clusterWide" true "annotations" $keep) }}
{{ omit . "metadata" | toYaml }}
{{- end }}
{{- end }}
