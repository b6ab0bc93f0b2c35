{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "sluice-server.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-server.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sluice-server.selector" . | nindent 6 }}
{{- end }}
