{{- /*
A template, so that an upgrade updates it. To delete it would delete every Spoke, so Helm, Argo CD and
Flux are told to leave it. The resolver's CRD is in crds/ instead: Helm creates that one only if it is
absent, and so never takes it from cluster-proxy.
*/ -}}
{{- with .Files.Get "files/spokes.yaml" | fromYaml }}
{{- $keep := include "spokegate.keep" $ | fromYaml }}
{{- include "spokegate.metadata" (dict "root" $ "name" .metadata.name "clusterWide" true "annotations" $keep) }}
{{ omit . "metadata" | toYaml }}
{{- end }}
