{{- /*
Templates, so that an upgrade updates them. To delete one would delete every object of its kind, so Helm, Argo CD and
Flux are told to leave them. The resolver's CRD is in crds/ instead: no release owns that one, and
`--skip-crds` leaves it to cluster-proxy.
*/ -}}
{{- $keep := include "spokegate.keep" . | fromYaml }}
{{- range $plural := list "spokes" "accesspolicies" "accessrequests" "locks" }}
{{- with $.Files.Get (printf "files/%s.yaml" $plural) | fromYaml }}
---
{{ include "spokegate.metadata" (dict "root" $ "name" .metadata.name "clusterWide" true "annotations" $keep) }}
{{ omit . "metadata" | toYaml }}
{{- end }}
{{- end }}
