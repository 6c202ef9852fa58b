{{- with .Values.exposedServices }}
{{- include "spokegate.refuseSecrets" (toYaml .) }}
apiVersion: v1
kind: ConfigMap
{{ include "spokegate.metadata" (dict "root" $ "name" $.Values.exposedServicesConfigMapName) }}
data:
  services.yaml: |
    {{- toYaml . | nindent 4 }}
{{- end }}
