# Whoever reaches a forwarded port gets a stream to the gateway's service.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
  ingress:
    - ports: [{port: admin}] # only health and metrics
    - from: {{ include "holdfast.neighbours" . }}
{{- if .Values.ports }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  selector: {{- include "holdfast.selector" . | nindent 4 }}
  publishNotReadyAddresses: true # while it looks for an edge, the agent holds new connections
  ports:
    {{- range $name, $port := .Values.ports }}
    - {name: {{ quote $name }}, port: {{ int $port }}}
    {{- end }}
{{- end }}
