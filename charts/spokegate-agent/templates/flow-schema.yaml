{{- /* The API server's own FlowSchema `service-accounts` matches a group that a mapped ServiceAccount does not have. */ -}}
{{- with .Values.flowSchema }}
{{- if .enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "spokegate.metadata" (dict "root" $ "name" (printf "spokegate-service-accounts-%s" $.Release.Namespace) "clusterWide" true) }}
spec:
  priorityLevelConfiguration: {name: {{ quote .priorityLevel }}}
  matchingPrecedence: {{ int .matchingPrecedence }}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: Group
          group: {name: {{ printf "%scluster:hub:system:serviceaccounts" $.Values.identity.prefix | toJson }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {verbs: ["*"], nonResourceURLs: ["*"]}
{{- end }}
{{- end }}
