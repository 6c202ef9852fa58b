{{- /* The `audit` section of the sidecar's configuration. It fails for values that would lose records. */ -}}
{{- define "spokegate.auditSettings" -}}
{{- $audit := .Values.audit }}
{{- $settings := pick $audit "enabled" "commands" }}
{{- if $audit.store }}
{{- include "spokegate.checkAuditStore" . }}
{{- $size := include "spokegate.memoryLimit" (dict "resources" (dict "limits" (dict "memory" $audit.spool.size))) }}
{{- $spool := set (pick $audit.spool "whenFull" "uploadInterval") "sizeBytes" (int64 $size) }}
{{- $named := dict "s3Region" ($audit.s3.region | default "") "azureAccount" ($audit.azure.account | default "") }}
{{- $store := merge $named (pick $audit "store" "retention" "endpoint" "certificateAuthority") }}
{{- $settings = set (merge $settings (include "spokegate.set" $store | fromJson)) "spool" $spool }}
{{- else if $audit.retention }}
{{- fail "audit.retention needs audit.store" }}
{{- else if ne (.Values.recording.mode | default "off") "off" }}
{{- fail (printf "recording.mode is %s, which needs audit.store" .Values.recording.mode) }}
{{- end }}
{{- toJson $settings }}
{{- end }}

{{- /* The `recording` section. YAML reads an unquoted `off` as false. */ -}}
{{- define "spokegate.recordingSettings" -}}
{{- toJson (set (deepCopy .Values.recording) "mode" (.Values.recording.mode | default "off")) }}
{{- end }}

{{- define "spokegate.checkAuditStore" -}}
{{- $audit := .Values.audit }}
{{- if not $audit.enabled }}
{{- fail "audit.store needs audit.enabled" }}
{{- else if not (include "spokegate.hasFleetApi" .) }}
{{- fail "audit.store needs fleet.enabled and userServer.enabled: the fleet API's container uploads the records" }}
{{- else if and (hasPrefix "az://" $audit.store) (not $audit.azure.account) }}
{{- fail "an az:// audit.store needs audit.azure.account" }}
{{- else if ne (empty $audit.azure.clientID) (empty $audit.azure.tenantID) }}
{{- fail "audit.azure.clientID and audit.azure.tenantID need each other" }}
{{- else if hasPrefix "file://" $audit.store }}
{{- $volume := $audit.folder.volume | default dict }}
{{- $isPodsOwn := or (hasKey $volume "emptyDir") (hasKey $volume "ephemeral") }}
{{- if regexMatch `^file:///(etc|run|usr|proc|sys|dev|var/run|var/spool/spokegate|var(/spool)?/?$)(/|$)` $audit.store }}
{{- fail "the folder of audit.store would hide files that the container needs; use one such as file:///var/lib/spokegate/audit" }}
{{- else if and (gt (int (ternary .Values.autoscaling.maxReplicas .Values.replicas .Values.autoscaling.enabled)) 1) (or (not $volume) $isPodsOwn (hasKey $volume "hostPath")) }}
{{- fail "a file:// audit.store with several replicas needs a volume that they share: set audit.folder.volume to a ReadWriteMany claim, or set replicas to 1" }}
{{- else if and (not $volume) (not $audit.spool.persistent) }}
{{- fail "a file:// audit.store needs audit.folder.volume, or audit.spool.persistent for a claim of its own" }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
What a store adds to the pods, or {} without one. Envoy and the sidecar get `sharedMount`, which has the records and no
recording. The fleet API alone gets `mounts`, `env` and `envFrom`. With `claims`, the pods are a StatefulSet's.
*/ -}}
{{- define "spokegate.auditPod" -}}
{{- $audit := .Values.audit }}
{{- $pod := dict }}
{{- if $audit.store }}
{{- $spool := "/var/spool/spokegate" }}
{{- $mounts := list (dict "name" "audit-spool" "mountPath" $spool) }}
{{- $volumes := list }}
{{- $sizes := dict }}
{{- if $audit.spool.persistent }}
{{- $_ := set $sizes "audit-spool" $audit.spool.size }}
{{- else }}
{{- /* No sizeLimit: past it, kubelet would evict the pod with its records. */}}
{{- $volumes = append $volumes (dict "name" "audit-spool" "emptyDir" dict) }}
{{- end }}

{{- if hasPrefix "file://" $audit.store }}
{{- $mounts = append $mounts (dict "name" "audit-store" "mountPath" (trimPrefix "file://" $audit.store | clean)) }}
{{- if $audit.folder.volume }}
{{- $volumes = append $volumes (set (deepCopy $audit.folder.volume) "name" "audit-store") }}
{{- else }}
{{- $_ := set $sizes "audit-store" $audit.folder.size }}
{{- end }}
{{- end }}

{{- /* A token for the cloud's audience alone, which the hub's API server does not accept. */}}
{{- $token := "/var/run/secrets/spokegate.io/audit/token" }}
{{- $audience := "" }}
{{- $variables := dict }}
{{- if and (hasPrefix "s3://" $audit.store) $audit.s3.roleARN }}
{{- $audience = "sts.amazonaws.com" }}
{{- $variables = dict "AWS_ROLE_ARN" $audit.s3.roleARN "AWS_WEB_IDENTITY_TOKEN_FILE" $token }}
{{- else if and (hasPrefix "az://" $audit.store) $audit.azure.clientID }}
{{- $audience = "api://AzureADTokenExchange" }}
{{- $variables = dict "AZURE_CLIENT_ID" $audit.azure.clientID "AZURE_TENANT_ID" $audit.azure.tenantID "AZURE_FEDERATED_TOKEN_FILE" $token }}
{{- end }}
{{- if $audience }}
{{- $source := dict "serviceAccountToken" (dict "audience" $audience "expirationSeconds" 3600 "path" (base $token)) }}
{{- $volumes = append $volumes (dict "name" "audit-identity" "projected" (dict "sources" (list $source))) }}
{{- $mounts = append $mounts (dict "name" "audit-identity" "mountPath" (dir $token) "readOnly" true) }}
{{- end }}
{{- $env := list }}
{{- range $name, $value := $variables }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}

{{- /* No label of the chart's version, since a StatefulSet's claim templates cannot change. */}}
{{- $claims := list }}
{{- range $name, $size := $sizes }}
{{- $spec := dict "accessModes" (list "ReadWriteOnce") "resources" (dict "requests" (dict "storage" $size)) }}
{{- with $audit.spool.storageClassName }}{{ $_ := set $spec "storageClassName" . }}{{ end }}
{{- $claims = append $claims (dict "apiVersion" "v1" "kind" "PersistentVolumeClaim" "metadata" (dict "name" $name) "spec" $spec) }}
{{- end }}

{{- $pod = dict "mounts" $mounts "volumes" $volumes "claims" $claims "env" $env "serviceName" .Values.proxyServer.peerServiceName }}
{{- $_ := set $pod "sharedMount" (dict "name" "audit-spool" "mountPath" (printf "%s/records" $spool) "subPath" "records") }}
{{- with $audit.credentialsSecret }}{{ $_ := set $pod "envFrom" (list (dict "secretRef" (dict "name" .))) }}{{ end }}
{{- /* A new volume belongs to root. This is the image's group; OpenShift assigns one itself, and refuses any other. */}}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- $_ := set $pod "securityContext" (dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end }}
{{- end }}
{{- toJson $pod }}
{{- end }}
