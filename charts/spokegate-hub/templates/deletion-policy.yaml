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
  validations:
    - expression: >-
        oldObject.?spec.?suspended.orValue(false) ||
        !oldObject.?status.?conditions.orValue([]).exists(c, c.type == 'Joined' && c.status == 'True')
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
{{- end }}
