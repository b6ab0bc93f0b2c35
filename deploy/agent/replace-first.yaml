# Generated from deploy/charts/sluice-agent by "make generate". Do not edit.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-agent-replace-first
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
rules:
# Detach a pod from its ReplicaSet by removing a label, and put it back.
- {apiGroups: [""], resources: [pods], verbs: [patch]}
# Tell whether a pod can safely lose the label by which its Services select it.
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-agent-replace-first
  labels:
    app.kubernetes.io/name: sluice-agent
    app.kubernetes.io/instance: "sluice-agent"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-agent-replace-first}
subjects:
- kind: ServiceAccount
  name: sluice-agent
  namespace: "sluice-system"
