{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "sluice-agent.name" . }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
value: 1000000000
description: The agent has to be scheduled even when the nodes that it drains leave the cluster full.
{{- end }}
