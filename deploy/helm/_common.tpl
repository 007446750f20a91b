{{/* Both charts link to this file. */}}

{{/* The name must suit a Service, and a StatefulSet, which joins a hash to it in a label. */}}
{{- define "holdfast.name" -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,51}$" .Release.Name) }}{{ fail "a release's name must start with a letter, and have no dot and 52 characters at most" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{- define "holdfast.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The file of settings, from a map. Except for a map, a value in JSON is the same value in TOML. */}}
{{- define "holdfast.settings" -}}
{{- range $key, $value := . }}
{{- $name := lower $key | replace "_" "-" }}
{{- if has $name (list "dir" "listen" "admin" "peer-listen") }}{{ fail (printf "settings.%s is the chart's to set" $key) }}{{ end }}
{{- if or (has $name (list "token" "db" "api-key")) (and (eq $name "proxy") (contains "@" (toString $value))) }}
{{- fail (printf "settings.%s would be in a ConfigMap: put it in a Secret" $key) }}
{{- end }}
{{- if regexMatch `^\[?\{` (toJson $value) }}{{ fail (printf "settings.%s cannot hold a map: write a list such as [NAME=VALUE]" $key) }}{{ end }}
{{- if not (kindIs "invalid" $value) }}{{ toJson $name }} = {{ toJson $value }}{{ "\n" }}{{ end }}
{{- end }}
{{- end }}

{{- define "holdfast.configMap" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
data:
  settings.toml: {{ include "holdfast.settings" .Values.settings | quote }}
{{- end }}

{{- define "holdfast.podMetadata" -}}
labels: {{- include "holdfast.selector" . | nindent 2 }}
annotations: {{ include "holdfast.annotations" (merge (dict "checksum/settings" (toJson .Values.settings | sha256sum)) (default dict .Values.podAnnotations)) }}
{{- end }}

{{/* Annotations must be text, which true and 9090 are not to Helm. */}}
{{- define "holdfast.annotations" -}}
{{- $texts := dict }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $texts $key (ternary $value (toJson $value) (kindIs "string" $value)) }}{{ end }}
{{- end }}
{{- toJson $texts }}
{{- end }}

{{/* The NetworkPolicy peers that are the pods of this namespace and those of allowFrom. */}}
{{- define "holdfast.neighbours" -}}
{{ prepend (default list .Values.allowFrom) (dict "podSelector" dict) | toJson }}
{{- end }}

{{- define "holdfast.pod" -}}
automountServiceAccountToken: false
# A Service named holdfast-… would otherwise put HOLDFAST_ variables in the environment.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end }}

{{- define "holdfast.container" -}}
image: {{ required "set image to the one that you built and pushed" .Values.image | quote }}
resources: {{ toJson .Values.resources }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The argument is the scheme. A restart cures only what /healthz reports. */}}
{{- define "holdfast.probes" -}}
startupProbe: # allows ten minutes for a migration
  httpGet: {path: /healthz, port: admin, scheme: {{ . }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: admin, scheme: {{ . }}}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: admin, scheme: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "holdfast.mounts" -}}
- {name: state, mountPath: /data}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/holdfast, readOnly: true}
{{- if .Values.filesSecret }}
- {name: files, mountPath: /secrets, readOnly: true}
{{- end }}
{{- end }}

{{- define "holdfast.volumes" -}}
- {name: tmp, emptyDir: {}}
- {name: settings, configMap: {name: {{ include "holdfast.name" . | quote }}}}
{{- with .Values.filesSecret }}
- {name: files, secret: {secretName: {{ quote . }}, defaultMode: 288}} # 0440
{{- end }}
{{- end }}

{{- define "holdfast.claim" -}}
- metadata: {name: state}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .Values.storage.class }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources: {requests: {storage: {{ quote .Values.storage.size }}}}
{{- end }}
