apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sluice-agent}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
- {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
- {apiGroups: [apps], resources: [replicasets, deployments], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sluice-agent, namespace: sluice-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sluice-agent], verbs: [get, update, watch]}
