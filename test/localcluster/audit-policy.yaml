apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
# Of the cluster's own parts only two things matter: when a pod was gone, and when a PDB allowed a disruption.
- level: Metadata
  users: [kwok, kube-controller-manager]
  verbs: [delete]
  resources: [{group: "", resources: [pods]}]
- level: Request
  users: [kube-controller-manager]
  resources: [{group: policy, resources: [poddisruptionbudgets/status]}]
- level: None
  users: [kwok, kube-controller-manager, kube-scheduler, "system:apiserver"]
- level: Metadata
  verbs: [create]
  resources: [{group: "", resources: [pods, nodes]}]
- level: Request
  verbs: [create, update, patch, delete]
  resources: [{group: "", resources: [pods, pods/eviction, pods/status, nodes]}]
- level: Metadata
