{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sluice-agent.name" . }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
rules:
# Cordon, taint and delete nodes.
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
# Follow a node's pods, and delete them in a fallback.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
# Set DisruptionTarget before such a delete.
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
# Evict as soon as a PodDisruptionBudget (PDB) allows a disruption.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
# Wait for volumes to detach, and tell which of them tie a pod to its node.
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
# Tell whether a pod can safely be replaced first.
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list]}
# Notice that a workload which a drain waits for has been scaled down, and warn of a Job that an eviction would fail.
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
# Predict where pods would go. Without these, a prediction says what it could not take into account.
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, resourcequotas, namespaces], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list]}
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# This namespace's UID identifies the cluster to the server.
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "sluice-agent.name" . }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "sluice-agent.name" . }}}
subjects: {{- include "sluice-agent.subjects" . | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "sluice-agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
rules:
# Leader election. Kubernetes cannot limit "create" to one name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "sluice-agent.name" . }}], verbs: [get, update, watch]}
# The policy's hourly counts. The agent makes this ConfigMap itself, so that no upgrade or sync resets it.
# It does so by server-side apply, for which "create" can be limited to one name.
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "sluice-agent.name" . }}-counts], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "sluice-agent.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sluice-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "sluice-agent.name" . }}}
subjects: {{- include "sluice-agent.subjects" . | nindent 0 }}
{{- end }}
