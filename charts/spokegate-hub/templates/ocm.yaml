{{- /* The OCM add-on: its settings, its permissions, and the objects by which OCM installs it. */ -}}

{{- define "spokegate.ocm.settings" -}}
{{- $ocm := .Values.ocm }}
{{- $settings := dict "enabled" $ocm.enabled }}
{{- if $ocm.enabled }}
{{- $labels := dict }}
{{- range $ocm.labels | default list | uniq }}
{{- /* A label's key has one slash at most. */}}
{{- $copy := printf "reported.spokegate.io/%s" (replace "/" "_" .) }}
{{- if has $copy (values $labels) }}{{ fail (printf "two of ocm.labels would both be copied to %s: keep one" $copy) }}{{ end }}
{{- $_ := set $labels . $copy }}
{{- end }}
{{- $image := set (deepCopy .Values.image) "tag" (.Values.image.tag | default .Chart.AppVersion) }}
{{- $_ := set $image "repository" (include "spokegate.repository" .) }}
{{- $settings = dict "enabled" true "image" $image "labels" $labels "agentValues" ($ocm.agentValues | default dict) }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{- define "spokegate.ocm.clusterRules" }}
- apiGroups: [cluster.open-cluster-management.io]
  resources: [managedclusters, managedclustersets]
  verbs: [list, watch]
- apiGroups: [addon.open-cluster-management.io]
  resources: [addondeploymentconfigs]
  verbs: [list, watch]
- apiGroups: [addon.open-cluster-management.io]
  resources: [clustermanagementaddons, managedclusteraddons]
  resourceNames: [spokegate]
  verbs: [list, watch]
- apiGroups: [addon.open-cluster-management.io]
  resources: [clustermanagementaddons/status, managedclusteraddons/status]
  resourceNames: [spokegate]
  verbs: [patch]
# RBAC cannot narrow `create` to a name.
- apiGroups: [work.open-cluster-management.io]
  resources: [manifestworks]
  verbs: [create]
- apiGroups: [work.open-cluster-management.io]
  resources: [manifestworks]
  resourceNames: [addon-spokegate-deploy-0]
  verbs: [list, watch, update, delete]
# For a hub with the feature gate NilExecutorValidating.
- apiGroups: [work.open-cluster-management.io]
  resources: [manifestworks]
  resourceNames: ["system:serviceaccount::klusterlet-work-sa"]
  verbs: [execute-as]
- apiGroups: [spokegate.io]
  resources: [spokes]
  verbs: [create, patch, delete]
{{- end }}

{{- define "spokegate.ocm.hubNamespaceRules" }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [spokegate-fleet-ca]
  verbs: [list, watch]
{{- end }}

{{- with .Values.ocm }}
{{- if .enabled }}
{{- include "spokegate.integrations.role" (dict "root" $ "name" "spokegate-integrations:ocm" "clusterWide" true "rules" (include "spokegate.ocm.clusterRules" $)) }}
{{- include "spokegate.integrations.role" (dict "root" $ "name" "spokegate-integrations:ocm" "rules" (include "spokegate.ocm.hubNamespaceRules" $)) }}

{{- $namespace := include "spokegate.integrations.namespace" $ }}
{{- /* To delete any of these would uninstall the agents. */}}
{{- $keep := include "spokegate.keep" $ | fromYaml }}
{{- range .clusterSets }}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
{{ include "spokegate.metadata" (dict "root" $ "name" . "namespace" $namespace "annotations" $keep) }}
spec:
  clusterSet: {{ quote . }}
{{- end }}

{{- /* Without these, a cluster would lose its agent five minutes after OCM lost sight of it. */}}
{{- $tolerations := list }}
{{- range list "unreachable" "unavailable" }}
{{- $tolerations = append $tolerations (dict "key" (printf "cluster.open-cluster-management.io/%s" .) "operator" "Exists") }}
{{- end }}
{{- $placement := deepCopy (.placement | default dict) }}
{{- $_ := set $placement "tolerations" (concat $tolerations ($placement.tolerations | default list)) }}
{{- $_ := set $placement "clusterSets" .clusterSets }}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
{{ include "spokegate.metadata" (dict "root" $ "name" "spokegate" "namespace" $namespace "annotations" $keep) }}
spec:
  {{- toYaml $placement | nindent 2 }}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
{{ include "spokegate.metadata" (dict "root" $ "name" "spokegate" "clusterWide" true "annotations" (merge (dict "addon.open-cluster-management.io/lifecycle" "addon-manager") $keep)) }}
spec:
  addOnMeta:
    displayName: Spokegate
    description: Connects the cluster to the Spokegate gateway
  supportedConfigs:
    - group: addon.open-cluster-management.io
      resource: addondeploymentconfigs
      {{- with .defaultConfig }}
      defaultConfig: {{ toJson . }}
      {{- end }}
  installStrategy:
    type: Placements
    placements:
      - name: spokegate
        namespace: {{ quote $namespace }}
        rolloutStrategy: {{ toJson (.rolloutStrategy | default (dict "type" "All")) }}
{{- if $.Values.deletionPolicy.enabled }}
{{- /* addon-manager takes a new Placement, which has no decisions yet, as empty. */}}
{{- $metadata := include "spokegate.metadata" (dict "root" $ "name" "spokegate-keep-addon-placement" "clusterWide" true) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [addon.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [clustermanagementaddons]
        resourceNames: [spokegate]
        operations: [UPDATE]
  variables:
    - name: before
      expression: oldObject.?spec.?installStrategy.?placements.orValue([])
    - name: after
      expression: object.?spec.?installStrategy.?placements.orValue([])
  validations:
    - expression: >-
        size(variables.before) == 0 || size(variables.after) == 0 ||
        variables.after.exists(a, variables.before.exists(b, a['namespace'] == b['namespace']))
      reason: Forbidden
      message: a Placement in another namespace would uninstall every agent. Set integrations.namespace back
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: spokegate-keep-addon-placement
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
