{{- /* The permissions of the integrations pod for `clusterProfiles` and `argocd`. */ -}}

{{- define "spokegate.publish.conditionRules" }}
- apiGroups: [spokegate.io]
  resources: [spokes/status]
  verbs: [patch]
{{- end }}

{{- define "spokegate.publish.caRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [spokegate-ca]
  verbs: [list, watch]
{{- end }}

{{- define "spokegate.argocd.rules" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch, create, patch, delete]
{{- end }}

{{- /* Takes the verbs for the profiles themselves. */ -}}
{{- define "spokegate.clusterProfiles.rules" }}
- apiGroups: [multicluster.x-k8s.io]
  resources: [clusterprofiles]
  verbs: [{{ . }}]
- apiGroups: [multicluster.x-k8s.io]
  resources: [clusterprofiles/status]
  verbs: [patch]
{{- end }}

{{- $v := .Values }}
{{- if or $v.clusterProfiles.enabled $v.argocd.enabled }}
{{- include "spokegate.integrations.role" (dict "root" . "name" "spokegate-publish" "clusterWide" true "rules" (include "spokegate.publish.conditionRules" .)) }}
{{- include "spokegate.integrations.role" (dict "root" . "name" "spokegate-publish" "rules" (include "spokegate.publish.caRules" .)) }}
{{- end }}
{{- if $v.argocd.enabled }}
{{- include "spokegate.integrations.role" (dict "root" . "name" "spokegate-argocd" "namespace" $v.argocd.namespace "rules" (include "spokegate.argocd.rules" .)) }}
{{- end }}
{{- if and $v.clusterProfiles.enabled $v.ocm.enabled }}
{{- include "spokegate.integrations.role" (dict "root" . "name" "spokegate-cluster-profiles" "clusterWide" true "rules" (include "spokegate.clusterProfiles.rules" "list, watch")) }}
{{- end }}
{{- range (include "spokegate.clusterProfiles.settings" . | fromJson).namespaces }}
{{- include "spokegate.integrations.role" (dict "root" $ "name" "spokegate-cluster-profiles" "namespace" . "rules" (include "spokegate.clusterProfiles.rules" "list, watch, create, patch, delete")) }}
{{- end }}
