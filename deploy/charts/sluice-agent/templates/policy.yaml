apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sluice-agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
data:
  policy.yaml: | {{- toYaml .Values.policy | nindent 4 }}
