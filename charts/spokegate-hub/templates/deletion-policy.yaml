{{- if .Values.deletionPolicy.enabled }}
{{- $metadata := include "spokegate.metadata" (dict "root" . "name" "spokegate-suspend-before-delete" "clusterWide" true) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [spokegate.io]
        apiVersions: ["*"]
        resources: [spokes]
        operations: [DELETE]
  variables:
    # A restore drops the status, and keeps the annotation.
    - name: joined
      expression: >-
        'spokegate.io/joined' in oldObject.metadata.?annotations.orValue({}) ||
        oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Joined' && c.status == 'True')
    # An agent of 0.1.0, which reports no capabilities, can rejoin only with hub.ca, and the hub cannot see that value.
    - name: rejoinsAlone
      expression: >-
        has(oldObject.spec.agentPublicKey) && oldObject.spec.agentPublicKey.trim() != '' &&
        size(oldObject.?status.?agentCapabilities.orValue([])) > 0 ||
        has(oldObject.spec.agentIssuer) && 'joinToken' in oldObject.?status.?agentCapabilities.orValue([])
  validations:
    - expression: "!variables.joined || variables.rejoinsAlone || oldObject.?spec.?suspended.orValue(false)"
      reason: Forbidden
      messageExpression: >-
        'this cluster has joined, and would have to join again. Suspend it first: kubectl patch spoke ' +
        oldObject.metadata.name + ' --type merge -p \'{"spec":{"suspended":true}}\''
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: spokegate-suspend-before-delete
  validationActions: [Deny]
{{- /* The API server deletes the Spokes of a deleted CRD with no admission. */}}
{{- $metadata = include "spokegate.metadata" (dict "root" . "name" "spokegate-keep-spoke-crd" "clusterWide" true) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    # No resourceNames: a request that deletes a collection has no name.
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  validations:
    - expression: oldObject.metadata.name != 'spokes.spokegate.io'
      reason: Forbidden
      message: >-
        this would delete every Spoke, and each cluster would have to join again. Uninstall the hub first:
        helm uninstall {{ .Release.Name }} -n {{ .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: spokegate-keep-spoke-crd
  validationActions: [Deny]
{{- end }}
