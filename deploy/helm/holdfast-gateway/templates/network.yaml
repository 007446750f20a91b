{{- if not .Values.edges }}{{ fail "set edges to the addresses from which your edges connect, such as {192.0.2.1/32}" }}{{ end }}
{{- $edges := list }}
{{- range .Values.edges }}
{{- $edges = append $edges (ternary . (print . (ternary "/128" "/32" (contains ":" .))) (contains "/" .)) }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
  annotations: {{ include "holdfast.annotations" .Values.service.annotations }}
spec:
  type: {{ quote .Values.service.type }}
  # The gateway knows its edges by their addresses, which the policy Cluster would replace.
  externalTrafficPolicy: Local
  {{- if eq .Values.service.type "LoadBalancer" }}
  loadBalancerSourceRanges: {{ toJson $edges }}
  {{- end }}
  selector: {{- include "holdfast.selector" . | nindent 4 }}
  ports:
    - name: edges
      port: {{ int .Values.service.port }}
      targetPort: edges
      {{- with .Values.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "holdfast.name" . }}-admin
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  selector: {{- include "holdfast.selector" . | nindent 4 }}
  ports: [{name: admin, port: 9090, targetPort: admin}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "holdfast.name" . | quote }}
  labels: {{- include "holdfast.selector" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "holdfast.selector" . | nindent 6 }}
  ingress:
    - ports: [{port: edges}]
      from:
        {{- range $edges }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    - ports: [{port: peers}]
      from:
        - podSelector:
            matchLabels: {{- include "holdfast.selector" . | nindent 14 }}
    - ports: [{port: admin}]
      from: {{ include "holdfast.neighbours" . }}
