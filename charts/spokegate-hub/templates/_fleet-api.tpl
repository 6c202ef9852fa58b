{{- /*
The fleet API's container, which parses what managed clusters send. It gets neither the state folder nor extraEnv, which
may hold secrets. It stops after Envoy, so its requests drain with the others. Takes root, sockets and audit.
*/ -}}
{{- define "spokegate.fleetApi" -}}
- name: fleet-api
  restartPolicy: Always
  {{- include "spokegate.container" .root | nindent 2 }}
  command: [spokegate-sidecar, fleet-api, --config, /etc/spokegate/config.yaml, --socket-dir, {{ .sockets }}]
  env:
    - name: RUST_LOG
      value: {{ quote .root.Values.fleet.logLevel }}
    {{- include "spokegate.logFormatEnv" .root | nindent 4 }}
    {{- range .audit.env }}
    - {{ toJson . }}
    {{- end }}
  {{- with .audit.envFrom }}
  envFrom: {{ toJson . }}
  {{- end }}
  ports:
    - {name: fleet-health, containerPort: 9091}
  startupProbe:
    httpGet: {path: /healthz, port: fleet-health}
    periodSeconds: 1
    timeoutSeconds: 3
    failureThreshold: 120
  livenessProbe:
    httpGet: {path: /healthz, port: fleet-health}
    periodSeconds: 5
    timeoutSeconds: 10
    failureThreshold: 6
    terminationGracePeriodSeconds: 5
  resources: {{ toJson .root.Values.fleet.resources }}
  volumeMounts:
    - {name: fleet-sockets, mountPath: {{ .sockets }}}
    - {name: config, mountPath: /etc/spokegate, readOnly: true}
    # Kubernetes gives no ServiceAccount token to a container that has a mount at this path.
    - {name: no-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
    {{- range .audit.mounts }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- /* Not empty if the hub's pods have that container. */ -}}
{{- define "spokegate.hasFleetApi" -}}
{{- if and .Values.fleet.enabled .Values.userServer.enabled }}true{{ end }}
{{- end }}

{{- /* Fails for an entry of authentication.login whose tokens the hub would refuse. */ -}}
{{- define "spokegate.checkLogin" -}}
{{- $audiences := dict }}
{{- range .jwt }}{{ $_ := set $audiences .issuer.url .issuer.audiences }}{{ end }}
{{- $seen := dict }}
{{- range $index, $client := .login }}
{{- if not (hasKey $audiences .issuer) }}
{{- fail (printf "authentication.login[%d].issuer is not the issuer.url of an entry of authentication.jwt" $index) }}
{{- else if not (has .clientID (get $audiences .issuer)) }}
{{- fail (printf "authentication.login[%d].clientID is not among that issuer's audiences in authentication.jwt, so the hub would refuse its tokens" $index) }}
{{- else if hasKey $seen .issuer }}
{{- fail (printf "authentication.login[%d].issuer is in an earlier entry too; list each once" $index) }}
{{- end }}
{{- $_ := set $seen .issuer true }}
{{- end }}
{{- end }}
