{{- /* The integrations pod, and the permissions that all integrations need. Each has the rest in a template of its own. */ -}}

{{- define "spokegate.integrations.clusterRules" }}
- apiGroups: [spokegate.io]
  resources: [spokes]
  verbs: [get, list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "spokegate.integrations.namespaceRules" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{- $v := .Values }}
{{- if or $v.ocm.enabled $v.clusterProfiles.enabled $v.argocd.enabled }}
{{- $name := "spokegate-integrations" }}
{{- $namespace := include "spokegate.integrations.namespace" . }}
{{- $metadata := include "spokegate.metadata" (dict "root" . "name" $name "namespace" $namespace) }}
{{- $selector := dict "app.kubernetes.io/name" $name }}

{{- $settings := dict "namespace" $namespace "hubNamespace" .Release.Namespace }}
{{- $_ := set $settings "ocm" (include "spokegate.ocm.settings" . | fromJson) }}

{{- $_ := set $settings "clusterProfiles" (include "spokegate.clusterProfiles.settings" . | fromJson) }}
{{- $_ := set $settings "argocd" (include "spokegate.argocd.settings" . | fromJson) }}
{{- $settings = toYaml $settings }}
{{- include "spokegate.refuseSecrets" $settings }}

{{- if $v.integrations.createNamespace }}
{{- /* It holds the add-on's Placement, without which OCM uninstalls every agent. */}}
---
apiVersion: v1
kind: Namespace
{{ include "spokegate.metadata" (dict "root" . "name" $namespace "clusterWide" true "annotations" (include "spokegate.keep" . | fromYaml)) }}
{{- end }}
{{- include "spokegate.integrations.role" (dict "root" . "name" $name "clusterWide" true "rules" (include "spokegate.integrations.clusterRules" .)) }}
{{- include "spokegate.integrations.role" (dict "root" . "name" $name "namespace" $namespace "rules" (include "spokegate.integrations.namespaceRules" .)) }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  config.yaml: |
    {{- $settings | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ int $v.integrations.replicas }}
  selector:
    matchLabels: {{ toJson $selector }}
  # An old pod must not go on leading with its old settings while a new one is unready for a missing CRD.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  template:
    metadata:
      labels:
        {{- merge (dict) $selector (include "spokegate.labels" . | fromYaml) ($v.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict) ($v.podAnnotations | default dict) (dict "checksum/config" (sha256sum $settings)) ($v.commonAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "spokegate.podFields" . | nindent 6 }}
      containers:
        - name: integrations
          {{- include "spokegate.container" . | nindent 10 }}
          command: [spokegate-sidecar, integrations, --config, /etc/spokegate/config.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: {{ quote $v.integrations.logLevel }}
            {{- include "spokegate.logFormatEnv" . | nindent 12 }}
          ports:
            - {name: health, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
          resources: {{ toJson $v.integrations.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/spokegate, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
{{- if $v.networkPolicies.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ $metadata }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress]
  ingress:
    {{- include "spokegate.ingressRule" (dict "port" 9090 "from" $v.networkPolicies.metricsFrom) | nindent 4 }}
{{- end }}
{{- end }}
