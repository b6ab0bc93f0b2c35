apiVersion: v1
kind: Service
metadata:
  name: {{ include "sluice-server.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-server.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "sluice-server.selector" . | nindent 4 }}
  # The metrics port is left out, so that a load balancer does not publish it.
  ports:
  - name: {{ .Values.tls.plaintext | ternary "grpc" "tls" }}
    port: {{ .Values.service.port }}
    targetPort: grpc
    {{- if .Values.tls.plaintext }}
    appProtocol: kubernetes.io/h2c
    {{- end }}
  {{- with include "sluice-server.webPort" . }}
  - name: web
    port: {{ . }}
    targetPort: web
    appProtocol: {{ $.Values.tls.plaintext | ternary "http" "https" }}
  {{- end }}
