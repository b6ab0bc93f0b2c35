package kubeclient

import (
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API groups, each at v1. Their methods have the names that client-go gives them.
type (
	// Apps is the apps group.
	Apps struct{ group }
	// Authorization is the authorization group.
	Authorization struct{ group }
	// Batch is the batch group.
	Batch struct{ group }
	// Coordination is the coordination group.
	Coordination struct{ group }
	// Core is the core group.
	Core struct{ group }
	// Networking is the networking group.
	Networking struct{ group }
	// Policy is the policy group.
	Policy struct{ group }
	// Storage is the storage group.
	Storage struct{ group }
)

// Deployments are those of one namespace, or of all.
func (g Apps) Deployments(namespace string) Resource[*appsv1.Deployment, *appsv1.DeploymentList] {
	return Resource[*appsv1.Deployment, *appsv1.DeploymentList]{g.group, "deployments", namespace}
}

// ReplicaSets are those of one namespace, or of all.
func (g Apps) ReplicaSets(namespace string) Resource[*appsv1.ReplicaSet, *appsv1.ReplicaSetList] {
	return Resource[*appsv1.ReplicaSet, *appsv1.ReplicaSetList]{g.group, "replicasets", namespace}
}

// StatefulSets are those of one namespace, or of all.
func (g Apps) StatefulSets(namespace string) Resource[*appsv1.StatefulSet, *appsv1.StatefulSetList] {
	return Resource[*appsv1.StatefulSet, *appsv1.StatefulSetList]{g.group, "statefulsets", namespace}
}

// SelfSubjectAccessReviews can only be created.
func (g Authorization) SelfSubjectAccessReviews() Resource[*authorizationv1.SelfSubjectAccessReview, *metav1.List] {
	return Resource[*authorizationv1.SelfSubjectAccessReview, *metav1.List]{g.group, "selfsubjectaccessreviews", ""}
}

// Jobs are those of one namespace, or of all.
func (g Batch) Jobs(namespace string) Resource[*batchv1.Job, *batchv1.JobList] {
	return Resource[*batchv1.Job, *batchv1.JobList]{g.group, "jobs", namespace}
}

// Leases are those of one namespace, or of all.
func (g Coordination) Leases(namespace string) Resource[*coordinationv1.Lease, *coordinationv1.LeaseList] {
	return Resource[*coordinationv1.Lease, *coordinationv1.LeaseList]{g.group, "leases", namespace}
}

// ConfigMaps are those of one namespace, or of all.
func (g Core) ConfigMaps(namespace string) Resource[*corev1.ConfigMap, *corev1.ConfigMapList] {
	return Resource[*corev1.ConfigMap, *corev1.ConfigMapList]{g.group, "configmaps", namespace}
}

// Events are those of one namespace, or of all.
func (g Core) Events(namespace string) Resource[*corev1.Event, *corev1.EventList] {
	return Resource[*corev1.Event, *corev1.EventList]{g.group, "events", namespace}
}

// Namespaces are those of the whole cluster.
func (g Core) Namespaces() Resource[*corev1.Namespace, *corev1.NamespaceList] {
	return Resource[*corev1.Namespace, *corev1.NamespaceList]{g.group, "namespaces", ""}
}

// Nodes have no namespace.
func (g Core) Nodes() Resource[*corev1.Node, *corev1.NodeList] {
	return Resource[*corev1.Node, *corev1.NodeList]{g.group, "nodes", ""}
}

// PersistentVolumeClaims are those of one namespace, or of all.
func (g Core) PersistentVolumeClaims(namespace string) Resource[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList] {
	return Resource[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList]{g.group, "persistentvolumeclaims", namespace}
}

// PersistentVolumes have no namespace.
func (g Core) PersistentVolumes() Resource[*corev1.PersistentVolume, *corev1.PersistentVolumeList] {
	return Resource[*corev1.PersistentVolume, *corev1.PersistentVolumeList]{g.group, "persistentvolumes", ""}
}

// Pods are those of one namespace, or of all.
func (g Core) Pods(namespace string) Resource[*corev1.Pod, *corev1.PodList] {
	return Resource[*corev1.Pod, *corev1.PodList]{g.group, "pods", namespace}
}

// ResourceQuotas are those of one namespace, or of all.
func (g Core) ResourceQuotas(namespace string) Resource[*corev1.ResourceQuota, *corev1.ResourceQuotaList] {
	return Resource[*corev1.ResourceQuota, *corev1.ResourceQuotaList]{g.group, "resourcequotas", namespace}
}

// Services are those of one namespace, or of all.
func (g Core) Services(namespace string) Resource[*corev1.Service, *corev1.ServiceList] {
	return Resource[*corev1.Service, *corev1.ServiceList]{g.group, "services", namespace}
}

// NetworkPolicies are those of one namespace, or of all.
func (g Networking) NetworkPolicies(namespace string) Resource[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList] {
	return Resource[*networkingv1.NetworkPolicy, *networkingv1.NetworkPolicyList]{g.group, "networkpolicies", namespace}
}

// PodDisruptionBudgets are those of one namespace, or of all.
func (g Policy) PodDisruptionBudgets(namespace string) Resource[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList] {
	return Resource[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList]{g.group, "poddisruptionbudgets", namespace}
}

// CSINodes have no namespace.
func (g Storage) CSINodes() Resource[*storagev1.CSINode, *storagev1.CSINodeList] {
	return Resource[*storagev1.CSINode, *storagev1.CSINodeList]{g.group, "csinodes", ""}
}

// StorageClasses have no namespace.
func (g Storage) StorageClasses() Resource[*storagev1.StorageClass, *storagev1.StorageClassList] {
	return Resource[*storagev1.StorageClass, *storagev1.StorageClassList]{g.group, "storageclasses", ""}
}

// VolumeAttachments have no namespace.
func (g Storage) VolumeAttachments() Resource[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList] {
	return Resource[*storagev1.VolumeAttachment, *storagev1.VolumeAttachmentList]{g.group, "volumeattachments", ""}
}
