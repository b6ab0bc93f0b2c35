{{- if and .Values.rbac.create .Values.rbac.replaceFirst }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sluice-agent.name" . }}-replace-first
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
rules:
# Detach a pod from its ReplicaSet by removing a label, and put it back.
- {apiGroups: [""], resources: [pods], verbs: [patch]}
# Tell whether a pod can safely lose the label by which its Services select it.
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "sluice-agent.name" . }}-replace-first
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "sluice-agent.name" . }}-replace-first}
subjects: {{- include "sluice-agent.subjects" . | nindent 0 }}
{{- end }}
