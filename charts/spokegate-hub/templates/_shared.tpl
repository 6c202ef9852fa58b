{{- /*
Named templates of both charts. The agent chart has a symlink to this file, which `make dist` resolves. A library chart
would need `helm dependency build` before an install from a checkout.
*/ -}}

{{- define "spokegate.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
{{- end }}

{{- define "spokegate.labels" -}}
{{- $ours := dict
  "app.kubernetes.io/name" .Chart.Name
  "app.kubernetes.io/instance" .Release.Name
  "app.kubernetes.io/version" .Chart.AppVersion
  "app.kubernetes.io/part-of" "spokegate"
  "app.kubernetes.io/managed-by" .Release.Service }}
{{- toYaml (merge $ours (.Values.commonLabels | default dict)) }}
{{- end }}

{{- /* Takes root and name, and optionally namespace, clusterWide, labels and annotations. */ -}}
{{- define "spokegate.metadata" -}}
metadata:
  name: {{ quote .name }}
  {{- if not .clusterWide }}
  namespace: {{ quote (.namespace | default .root.Release.Namespace) }}
  {{- end }}
  labels:
    {{- merge (include "spokegate.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- /* A mapping without its empty strings, which is how values say "not set". */ -}}
{{- define "spokegate.set" -}}
{{- $set := dict }}
{{- range $key, $value := . }}
{{- if ne (toString $value) "" }}{{ $_ := set $set $key $value }}{{ end }}
{{- end }}
{{- toJson $set }}
{{- end }}

{{- define "spokegate.seconds" -}}
{{- $total := 0 }}
{{- range regexFindAll "[0-9]+[smh]" . -1 }}
{{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (get (dict "s" 1 "m" 60 "h" 3600) (regexFind "[smh]" .))) }}
{{- end }}
{{- $total }}
{{- end }}

{{- /* A container's memory limit in bytes: 0 if it has none, and empty if its unit is unknown. */ -}}
{{- define "spokegate.memoryLimit" -}}
{{- $limit := dig "resources" "limits" "memory" "" . | default 0 | toString }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := regexFind "[A-Za-z]*$" $limit }}
{{- if hasKey $units $unit }}
{{- mulf (trimSuffix $unit $limit) (get $units $unit) | int64 }}
{{- end }}
{{- end }}

{{- /* The `envoy` section of the sidecar's configuration. */ -}}
{{- define "spokegate.envoySettings" -}}
{{- $heap := .maxHeapBytes }}
{{- if not $heap }}
{{- $limit := include "spokegate.memoryLimit" . }}
{{- if not $limit }}
{{- fail (printf "envoy.resources.limits.memory is %v: give it in bytes, or with a unit such as Mi or Gi" .resources.limits.memory) }}
{{- end }}
{{- /* The rest of the limit is for code, stacks and the kernel's socket buffers. */}}
{{- $heap = mulf $limit 0.8 }}
{{- end }}
{{- toJson (dict "maxHeapBytes" (int64 $heap) "drainGrace" .drainGrace) }}
{{- end }}

{{- define "spokegate.container" -}}
{{- $image := set (deepCopy .Values.image) "repository" (include "spokegate.repository" .) -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- /* Fails if text that goes into a ConfigMap or a pod, which the ClusterRole `view` can read, holds a secret. */ -}}
{{- define "spokegate.refuseSecrets" -}}
{{- if regexMatch `PRIVATE\s+KEY-----` . }}
{{- fail "a value holds a private key, which would be readable outside a Secret: give a CA its certificates only" }}
{{- end }}
{{- if regexMatch `://[^/?#\s]*:[^/?#\s]+@` . }}
{{- fail "a URL in the values holds a password, which would be readable outside a Secret: take it out. It may be in proxy.httpsProxy of an agent, or in a value of extraEnv that has no $(VARIABLE)" }}
{{- end }}
{{- end }}

{{- /*
The containers' environment, as {sidecar, envoy, secret}. Any literal value may be a secret, and the ClusterRole
`view` can read a pod, so each moves to a Secret. One that names another variable stays, for kubelet to expand.
Takes root, and sidecarEnv: a mapping that overrides extraEnv.
*/ -}}
{{- define "spokegate.env" -}}
{{- $name := printf "%s-env" .root.Chart.Name }}
{{- $own := .sidecarEnv | default dict }}
{{- $sidecar := list }}
{{- $envoy := list }}
{{- $secret := dict }}
{{- range $variable, $value := $own }}
{{- $_ := set $secret $variable (b64enc $value) }}
{{- $sidecar = append $sidecar (dict "name" $variable "valueFrom" (dict "secretKeyRef" (dict "name" $name "key" $variable))) }}
{{- end }}
{{- range .root.Values.extraEnv }}
{{- $entry := . }}
{{- if and .value (not (regexMatch `\$\([-.\w]+\)` (replace "$$" "" (.value | default "")))) }}
{{- $key := printf "extraEnv.%s" (regexReplaceAll `[^-.\w]` .name "_") }}
{{- $_ := set $secret $key (replace "$$" "$" .value | b64enc) }}
{{- $entry = dict "name" .name "valueFrom" (dict "secretKeyRef" (dict "name" $name "key" $key)) }}
{{- else if .value }}
{{- include "spokegate.refuseSecrets" (regexReplaceAll `\$\([-.\w]+\)` .value "") }}
{{- end }}
{{- $envoy = append $envoy $entry }}
{{- if not (hasKey $own .name) }}{{ $sidecar = append $sidecar $entry }}{{ end }}
{{- end }}
{{- toJson (dict "sidecar" $sidecar "envoy" $envoy "secret" $secret) }}
{{- end }}

{{- /*
Envoy's flags for a log level. Below `info`, most of its loggers print headers, tokens or keys, so only
the connection loggers get that level.
*/ -}}
{{- define "spokegate.envoyLogFlags" -}}
{{- $flags := list "--log-level" . }}
{{- if has . (list "debug" "trace") }}
{{- $components := list }}
{{- range $logger := list "client" "conn_handler" "connection" "dns" "pool" "upstream" }}
{{- $components = append $components (printf "%s:%s" $logger $) }}
{{- end }}
{{- $flags = list "--log-level" "info" "--component-log-level" (join "," $components) }}
{{- end }}
{{- toYaml $flags }}
{{- end }}

{{- /*
The ConfigMap, Secret, ServiceAccount, Deployment or StatefulSet, and PDB. Takes root, role, settings, envoyPorts and
sidecarPorts, and optionally sidecarEnv, fleetApi and audit.
*/ -}}
{{- define "spokegate.workload" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $name := $root.Chart.Name }}
{{- $metadata := include "spokegate.metadata" (dict "root" $root "name" $name) }}
{{- $selector := include "spokegate.selector" $root | fromYaml }}
{{- $env := include "spokegate.env" . | fromJson }}
{{- include "spokegate.refuseSecrets" .settings }}
{{- if not (and $values.logging $values.autoscaling) }}
{{- fail "logging or autoscaling is missing. --reuse-values drops this chart's defaults: upgrade with --reset-then-reuse-values" }}
{{- end }}
{{- $audit := .audit | default dict }}
{{- $kind := ternary "Deployment" "StatefulSet" (empty $audit.claims) }}
{{- $state := "/run/spokegate" -}}
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  config.yaml: |
    {{- .settings | nindent 4 }}
{{- with $env.secret }}
---
apiVersion: v1
kind: Secret
{{ include "spokegate.metadata" (dict "root" $root "name" (printf "%s-env" $name)) }}
data: {{ toJson . }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
{{- $account := $values.serviceAccount | default dict }}
{{ include "spokegate.metadata" (dict "root" $root "name" $name "labels" $account.labels "annotations" $account.annotations) }}
---
apiVersion: apps/v1
kind: {{ $kind }}
{{ $metadata }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ int $values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  {{- if $audit.claims }}
  # A pod that replaces another gets its volumes, with the records that the store does not have yet.
  volumeClaimTemplates: {{ toJson $audit.claims }}
  serviceName: {{ quote $audit.serviceName }}
  podManagementPolicy: Parallel
  {{- else }}
  # The new pod is ready before the old one goes: an agent is often upgraded through its own tunnel.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "spokegate.labels" $root | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- $ours := dict "checksum/config" (sha256sum .settings) "kubectl.kubernetes.io/default-container" "sidecar" }}
        {{- if eq .role "hub" }}{{ $_ := set $ours "spokegate.io/enforces-locks" "true" }}{{ end }}
        {{- with $env.secret }}
        {{- /* derivePassword is a salted scrypt. Anyone who can read pods could brute-force a plain digest. */}}
        {{- $salt := printf "%s/%s" $root.Release.Namespace ($values.clusterName | default $name) }}
        {{- $_ := set $ours "checksum/env" (derivePassword 1 "maximum" (toJson .) $salt $name | sha256sum) }}
        {{- end }}
        {{- merge (dict) ($values.podAnnotations | default dict) $ours ($values.commonAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      # Envoy drains first. The extra time is for the sidecar, which then closes its tunnels.
      terminationGracePeriodSeconds: {{ add (include "spokegate.seconds" $values.envoy.drainGrace) (ternary 20 30 (empty $audit)) }}
      {{- $fields := include "spokegate.podFields" $root | fromYaml }}
      {{- with $audit.securityContext }}{{ $_ := set $fields "securityContext" (mergeOverwrite . ($values.podSecurityContext | default dict)) }}{{ end }}
      {{- toYaml $fields | nindent 6 }}
      {{- with $values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints: {{ include "spokegate.spreadConstraints" $root }}
      # The sidecar starts before Envoy, whose bootstrap it writes, and stops after it.
      initContainers:
        - name: sidecar
          restartPolicy: Always
          {{- include "spokegate.container" $root | nindent 10 }}
          command: [spokegate-sidecar, {{ .role }}, --config, /etc/spokegate/config.yaml, --state-dir, {{ $state }}]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RUST_LOG
              value: {{ quote $values.sidecar.logLevel }}
            {{- include "spokegate.logFormatEnv" $root | nindent 12 }}
            {{- with $env.sidecar }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := merge (dict "health" 9090) .sidecarPorts }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /startupz, port: health}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 120
          # A sidecar that reports a failed task is restarted within 30 s. A restart cuts every tunnel, so one that is
          # only slow to answer gets a minute.
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 6
            # A blocked sidecar does not act on SIGTERM.
            terminationGracePeriodSeconds: 15
          # It covers Envoy too, which the sidecar asks on the admin socket.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 3
          resources: {{ toJson $values.sidecar.resources }}
          volumeMounts:
            - {name: state, mountPath: {{ $state }}}
            - {name: config, mountPath: /etc/spokegate, readOnly: true}
            {{- with $audit.sharedMount }}
            - {{ toJson . }}
            {{- end }}
            {{- range $values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- if .fleetApi }}
        {{- include "spokegate.fleetApi" (dict "root" $root "sockets" (printf "%s-fleet" $state) "audit" $audit) | nindent 8 }}
        {{- end }}
      containers:
        - name: envoy
          {{- include "spokegate.container" $root | nindent 10 }}
          command:
            - envoy
            - --config-path
            - {{ $state }}/envoy.json
            - --disable-hot-restart
            - --concurrency
            - {{ int $values.envoy.concurrency | quote }}
            {{- include "spokegate.envoyLogFlags" $values.envoy.logLevel | nindent 12 }}
            {{- include "spokegate.envoyLogFormat" $root | nindent 12 }}
            - --drain-strategy
            - immediate
            # By default an audit line waits up to 10 s, and a crash loses it.
            - --file-flush-interval-msec
            - {{ ternary "1000" "250" (empty $audit) | quote }}
          {{- with $env.envoy }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .envoyPorts }}
          ports:
            {{- range $port, $number := . }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          {{- end }}
          lifecycle:
            preStop:
              exec:
                command: [spokegate-sidecar, drain, --state-dir, {{ $state }}]
          resources: {{ toJson $values.envoy.resources }}
          volumeMounts:
            - {name: state, mountPath: {{ $state }}}
            {{- if .fleetApi }}
            - {name: fleet-sockets, mountPath: {{ $state }}-fleet}
            {{- end }}
            {{- with $audit.sharedMount }}
            - {{ toJson . }}
            {{- end }}
            {{- range $values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # In memory, since it holds keys and tokens.
        - name: state
          emptyDir: {medium: Memory}
        - name: config
          configMap: {name: {{ $name }}}
        {{- range $values.volumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if .fleetApi }}
        - name: fleet-sockets
          emptyDir: {medium: Memory}
        - name: no-token
          emptyDir: {medium: Memory}
        {{- end }}
        {{- range $audit.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- include "spokegate.autoscaler" (dict "root" $root "kind" $kind) }}
{{- if and $values.podDisruptionBudget.enabled (gt (include "spokegate.minReplicas" $root | int) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: {{ toJson $values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}

{{- /* Takes root, name, service (the values) and target (the container port's name); optionally beforeReady. */ -}}
{{- define "spokegate.service" -}}
{{- $service := .service -}}
apiVersion: v1
kind: Service
{{ include "spokegate.metadata" (dict "root" .root "name" .name "annotations" $service.annotations) }}
spec:
  type: {{ $service.type }}
  {{- range $key := list "loadBalancerClass" "loadBalancerSourceRanges" "externalTrafficPolicy" }}
  {{- with get $service $key }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with .root.Values.serviceIPFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with .root.Values.serviceIPFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  {{- if .beforeReady }}
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "spokegate.selector" .root | nindent 4 }}
  ports:
    - name: {{ .target }}
      port: {{ int $service.port }}
      targetPort: {{ .targetPort }}
      {{- with $service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- end }}

{{- /* One rule of a NetworkPolicy. Takes port and from. */ -}}
{{- define "spokegate.ingressRule" -}}
- ports: [{port: {{ .port }}}]
  {{- with .from }}
  from: {{ toJson . }}
  {{- end }}
{{- end }}

{{- /*
A role and its binding. Takes root, name and rules (YAML), and optionally namespace or clusterWide, and
account and accountNamespace, or groups (else the pod's own account). With no rules there is neither, and with empty
groups no binding.
*/ -}}
{{- define "spokegate.roleAndBinding" -}}
{{- if trim .rules }}
{{- $kind := ternary "ClusterRole" "Role" (not (not .clusterWide)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "spokegate.metadata" . }}
rules:
  {{- trim .rules | nindent 2 }}
{{- if or .groups (not (hasKey . "groups")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "spokegate.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  {{- range .groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ toJson . }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ quote (.account | default .root.Chart.Name) }}, namespace: {{ quote (.accountNamespace | default .root.Release.Namespace) }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Lets the pod read the named CA sources, and nothing else. Takes root and sources. */ -}}
{{- define "spokegate.caSourceRoles" -}}
{{- $root := .root }}
{{- $rules := dict }}
{{- range .sources }}
{{- $namespace := .namespace | default $root.Release.Namespace }}
{{- $rule := dict "apiGroups" (list "") "resources" (list (printf "%ss" (lower .kind))) "resourceNames" (list .name) "verbs" (list "get" "list" "watch") }}
{{- $_ := set $rules $namespace (append (get $rules $namespace | default list) $rule | uniq) }}
{{- end }}
{{- range $namespace, $list := $rules }}
{{- $name := printf "%s:%s:ca-sources" $root.Chart.Name $root.Release.Namespace }}
{{- include "spokegate.roleAndBinding" (dict "root" $root "name" $name "namespace" $namespace "rules" (toYaml $list)) }}
{{- end }}
{{- end }}
