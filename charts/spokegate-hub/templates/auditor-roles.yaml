{{- /*
None of these is an object of the API server: the gateway asks for them in SubjectAccessReviews. The chart binds
neither role. Recordings show all that a shell printed, so one role leaves them out.
*/ -}}
{{- range $name, $recordings := dict "spokegate-audit-reader" false "spokegate-auditor" true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "spokegate.metadata" (dict "root" $ "name" $name "clusterWide" true) }}
rules:
  - apiGroups: [spokegate.io]
    resources: [auditrecords, streams]
    verbs: [list]
  {{- if $recordings }}
  - apiGroups: [spokegate.io]
    resources: [recordings]
    verbs: [get]
  {{- end }}
{{- end }}
