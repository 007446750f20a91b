{{/* Both charts link to this file. */}}

{{/* A StatefulSet's name has 52 characters at most, since a hash joins it in a label. */}}
{{- define "holdfast.name" -}}
{{- if gt (len .Release.Name) 52 }}{{ fail "a release's name can have 52 characters at most" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{- define "holdfast.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The file of settings, from a map. A value in JSON is the same value in TOML. */}}
{{- define "holdfast.settings" -}}
{{- range $key, $value := . }}
{{- if has (lower $key) (list "dir" "listen" "admin" "peer-listen") }}{{ fail (printf "settings.%s is the chart's to set" $key) }}{{ end }}
{{- if has (lower $key) (list "token" "db") }}{{ fail (printf "settings.%s would be in a ConfigMap: put it in a Secret" $key) }}{{ end }}
{{- if not (kindIs "invalid" $value) }}{{ toJson $key }} = {{ toJson $value }}{{ "\n" }}{{ end }}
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
annotations: {{- merge (dict "checksum/settings" (toJson .Values.settings | sha256sum)) .Values.podAnnotations | toYaml | nindent 2 }}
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
