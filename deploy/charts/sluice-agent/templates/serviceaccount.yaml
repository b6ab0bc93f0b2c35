{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "sluice-agent.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
{{- end }}
