{{- /*
`helm test`, of both charts: the agent chart has a symlink to this file. The pod has no credential. The Service has the
pod's name because `helm test --logs` takes the name of every hook for a pod's.
*/ -}}
{{- $name := printf "%s-test" .Chart.Name }}
{{- $labels := merge (dict "app.kubernetes.io/name" $name) (include "spokegate.labels" . | fromYaml) }}
{{- $annotations := merge (dict "helm.sh/hook" "test") (.Values.commonAnnotations | default dict) -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded") $annotations | toJson }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "spokegate.selector" . | nindent 4 }}
  ports: [{name: health, port: 9090}]
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $labels (.Values.podLabels | default dict) | toJson }}
  annotations: {{ merge (dict) $annotations (.Values.podAnnotations | default dict) | toJson }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "spokegate.podFields" . | nindent 2 }}
  containers:
    - name: check
      {{- include "spokegate.container" . | nindent 6 }}
      command: [spokegate-sidecar, check, "{{ $name }}.{{ .Release.Namespace }}.svc:9090", --ready, "{{ max 1 (include "spokegate.minReplicas" .) }}"]
      resources:
        requests: {cpu: 10m, memory: 16Mi}
        limits: {memory: 64Mi}
