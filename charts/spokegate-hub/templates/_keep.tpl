{{- /* The annotations that tell Helm, Argo CD and Flux never to delete an object. */ -}}
{{- define "spokegate.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
