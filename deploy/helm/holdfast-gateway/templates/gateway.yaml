{{- $shared := .Values.installationSecret }}
{{- $tls := regexMatch `(?m)^"admin-cert" = "[^"]` (include "holdfast.settings" .Values.settings) }}
{{- if eq (empty $shared) (empty .Values.name) }}{{ fail "set either name, for SQLite, or installationSecret, for PostgreSQL" }}{{ end }}
{{- if and (not $shared) (gt (int .Values.replicas) 1) }}{{ fail "several replicas need PostgreSQL: set installationSecret" }}{{ end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ include "holdfast.name" . }}-admin
  podManagementPolicy: Parallel # updates still go one at a time
  selector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
  template:
    metadata: {{- include "holdfast.podMetadata" . | nindent 6 }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- if not $shared }}
      initContainers:
        - name: init
          {{- include "holdfast.container" . | nindent 10 }}
          args: [init, --dir=/data, --if-new, {{ printf "--name=%s" .Values.name | quote }}]
          volumeMounts: {{- include "holdfast.mounts" . | nindent 12 }}
      {{- end }}
      containers:
        - name: gateway
          {{- include "holdfast.container" . | nindent 10 }}
          args:
            - gateway
            - --dir=/data
            - --config=/etc/holdfast/settings.toml
            - --listen=:7443
            - --admin=0.0.0.0:9090
            {{- if $shared }}
            - --peer-listen=:7444
            {{- end }}
          {{- with .Values.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: edges, containerPort: 7443}
            - {name: peers, containerPort: 7444}
            - {name: admin, containerPort: 9090}
          {{- include "holdfast.probes" (ternary "HTTPS" "HTTP" $tls) | nindent 10 }}
          volumeMounts:
            {{- include "holdfast.mounts" . | nindent 12 }}
            {{- if $shared }}
            {{- range list "ca.key" "ca.crt" "database.url" }}
            - {name: installation, mountPath: /data/{{ . }}, subPath: {{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- include "holdfast.volumes" . | nindent 8 }}
        {{- with $shared }}
        - {name: installation, secret: {secretName: {{ quote . }}, defaultMode: 288}} # 0440
        {{- end }}
  volumeClaimTemplates: {{- include "holdfast.claim" . | nindent 4 }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
{{- end }}
