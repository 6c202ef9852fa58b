{{- /*
A hub from before Locks would serve everyone who is locked. These two policies keep such a hub and a Lock from
existing together. They are kept, since the chart that is rolled back to does not have them.

Both ignore a failure. The API server finds the kind of a parameter up to 30 s after its CRD is installed, and would
refuse a new installation until then.
*/ -}}
{{- $keep := include "spokegate.keep" . | fromYaml }}
{{- $says := "spec.template.metadata.?annotations[?'spokegate.io/enforces-locks'].orValue('') == 'true'" }}
{{- $metadata := include "spokegate.metadata" (dict "root" . "name" "spokegate-hub-enforces-locks" "clusterWide" true "annotations" $keep) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: spokegate.io/v1alpha1, kind: Lock}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - apiGroups: [apps]
        apiVersions: ["*"]
        resources: [deployments]
        resourceNames: [{{ quote .Chart.Name }}]
        operations: [CREATE, UPDATE]
  validations:
    # An update may remove a finalizer from a Deployment that is being deleted.
    - expression: {{ printf "has(object.metadata.deletionTimestamp) || object.%s" $says | quote }}
      reason: Forbidden
      messageExpression: >-
        'this version of the hub would not enforce the Lock ' + params.metadata.name +
        '. Cut off its users and groups in another way, and then delete each Lock: kubectl get locks.spokegate.io'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: spokegate-hub-enforces-locks
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{- $metadata = include "spokegate.metadata" (dict "root" . "name" "spokegate-lock-is-enforced" "clusterWide" true "annotations" $keep) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: apps/v1, kind: Deployment}
  matchConstraints:
    resourceRules:
      - apiGroups: [spokegate.io]
        apiVersions: ["*"]
        resources: [locks]
        operations: [CREATE]
  validations:
    - expression: {{ printf "params.%s" $says | quote }}
      reason: Forbidden
      message: the installed version of the hub would not enforce this Lock. Upgrade the hub first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: spokegate-lock-is-enforced
  paramRef: {name: {{ quote .Chart.Name }}, namespace: {{ quote .Release.Namespace }}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
