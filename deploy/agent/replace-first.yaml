apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sluice-agent-replace-first}
rules:
- {apiGroups: [""], resources: [pods], verbs: [patch]}
