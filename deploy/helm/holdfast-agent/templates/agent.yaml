# A StatefulSet never runs two pods on one identity, and gives the next pod the same volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ include "holdfast.name" . | quote }}
  podManagementPolicy: Parallel # an agent that is offline must not hold up its own update
  selector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
  template:
    metadata: {{- include "holdfast.podMetadata" . | nindent 6 }}
    spec:
      {{- include "holdfast.pod" . | nindent 6 }}
      containers:
        - name: agent
          {{- include "holdfast.container" . | nindent 10 }}
          args: [agent, --dir=/data, --config=/etc/holdfast/settings.toml, "--admin=:9090"]
          {{- with .Values.tokenSecret }}
          env:
            - name: HOLDFAST_TOKEN
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: token, optional: true}}
          {{- end }}
          {{- with .Values.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports: [{name: admin, containerPort: 9090}]
          {{- include "holdfast.probes" "HTTP" | nindent 10 }}
          volumeMounts: {{- include "holdfast.mounts" . | nindent 12 }}
      volumes: {{- include "holdfast.volumes" . | nindent 8 }}
  volumeClaimTemplates: {{- include "holdfast.claim" . | nindent 4 }}
