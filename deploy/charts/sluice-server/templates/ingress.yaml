{{- if ((.Values.web).ingress).host }}
{{- if not .Values.web.enabled }}
{{- fail "web.ingress.host needs web.enabled" }}
{{- end }}
{{- $ingress := .Values.web.ingress }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "sluice-server.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-server.labels" . | nindent 4 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  # Always, because tokens travel this way.
  tls:
  - hosts: [{{ quote $ingress.host }}]
    {{- with $ingress.tlsSecret }}
    secretName: {{ quote . }}
    {{- end }}
  rules:
  - host: {{ quote $ingress.host }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service:
            name: {{ include "sluice-server.name" . }}
            port: {name: web}
{{- end }}
