package kube

import "slices"

// Right is one RBAC verb on one resource, with the agent chart's value that grants it.
type Right struct {
	Verb, Group, Resource, Subresource string
	Value                              string
}

func (r Right) String() string {
	if r.Subresource != "" {
		return r.Verb + " " + r.Resource + "/" + r.Subresource
	}
	return r.Verb + " " + r.Resource
}

const (
	byDefault      = "rbac.create"
	byReplaceFirst = "rbac.replaceFirst"
)

// Every request names its right, so that a refusal can say what to grant.
var (
	getNodes            = Right{"get", "", "nodes", "", byDefault}
	listNodes           = Right{"list", "", "nodes", "", byDefault}
	watchNodes          = Right{"watch", "", "nodes", "", byDefault}
	patchNodes          = Right{"patch", "", "nodes", "", byDefault}
	deleteNodes         = Right{"delete", "", "nodes", "", byDefault}
	listPods            = Right{"list", "", "pods", "", byDefault}
	watchPods           = Right{"watch", "", "pods", "", byDefault}
	deletePods          = Right{"delete", "", "pods", "", byDefault}
	evictPods           = Right{"create", "", "pods", "eviction", byDefault}
	markPods            = Right{"patch", "", "pods", "status", byDefault}
	listPDBs            = Right{"list", "policy", "poddisruptionbudgets", "", byDefault}
	watchPDBs           = Right{"watch", "policy", "poddisruptionbudgets", "", byDefault}
	listAttachments     = Right{"list", "storage.k8s.io", "volumeattachments", "", byDefault}
	watchAttachments    = Right{"watch", "storage.k8s.io", "volumeattachments", "", byDefault}
	getClaims           = Right{"get", "", "persistentvolumeclaims", "", byDefault}
	getVolumes          = Right{"get", "", "persistentvolumes", "", byDefault}
	createEvents        = Right{"create", "", "events", "", byDefault}
	getReplicaSets      = Right{"get", "apps", "replicasets", "", byDefault}
	getDeployments      = Right{"get", "apps", "deployments", "", byDefault}
	getStatefulSets     = Right{"get", "apps", "statefulsets", "", byDefault}
	getJobs             = Right{"get", "batch", "jobs", "", byDefault}
	listServices        = Right{"list", "", "services", "", byDefault}
	patchPods           = Right{"patch", "", "pods", "", byReplaceFirst}
	listNetworkPolicies = Right{"list", "networking.k8s.io", "networkpolicies", "", byReplaceFirst}
)

// These only make predictions better. An agent that was upgraded without its RBAC goes without them.
var (
	listClaims         = Right{"list", "", "persistentvolumeclaims", "", byDefault}
	listVolumes        = Right{"list", "", "persistentvolumes", "", byDefault}
	listStorageClasses = Right{"list", "storage.k8s.io", "storageclasses", "", byDefault}
	listCSINodes       = Right{"list", "storage.k8s.io", "csinodes", "", byDefault}
	listQuotas         = Right{"list", "", "resourcequotas", "", byDefault}
	listNamespaces     = Right{"list", "", "namespaces", "", byDefault}
	listReplicaSets    = Right{"list", "apps", "replicasets", "", byDefault}
	listDeployments    = Right{"list", "apps", "deployments", "", byDefault}
	listJobs           = Right{"list", "batch", "jobs", "", byDefault}

	optionalRights = []Right{listClaims, listVolumes, listStorageClasses, listCSINodes, listQuotas, listNamespaces, listReplicaSets, listDeployments, listJobs}
)

// These are for one ConfigMap in the agent's own namespace, and only a policy with an hourly limit uses them.
var (
	getConfigMap    = Right{"get", "", "configmaps", "", byDefault}
	createConfigMap = Right{"create", "", "configmaps", "", byDefault}
	patchConfigMap  = Right{"patch", "", "configmaps", "", byDefault}
)

// CountsRights lists what a Client can ask about the ConfigMap of hourly counts.
func CountsRights() []Right { return []Right{getConfigMap, createConfigMap, patchConfigMap} }

// Optional reports whether the handlers carry on without the right. A refusal of it is not retried.
func (r Right) Optional() bool { return slices.Contains(optionalRights, r) }

// Rights lists all else that a Client can ask of the API server.
func Rights() []Right {
	return append([]Right{
		getNodes, listNodes, watchNodes, patchNodes, deleteNodes,
		listPods, watchPods, deletePods, evictPods, markPods,
		listPDBs, watchPDBs, listAttachments, watchAttachments, getClaims, getVolumes,
		createEvents, getReplicaSets, getDeployments, getStatefulSets, getJobs, listServices, patchPods, listNetworkPolicies,
	}, optionalRights...)
}
