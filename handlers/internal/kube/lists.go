package kube

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// listOnly is the source of all objects of one type, which may not be watched.
func listOnly[T metav1.Object, L runtime.Object](api listWatcher[L], list Right) Source[T] {
	return newSource[T](api, list, Right{}, metav1.ListOptions{Limit: pageSize})
}

// Claims selects every PersistentVolumeClaim, for a list only.
func (c *Client) Claims() Source[*corev1.PersistentVolumeClaim] {
	return listOnly[*corev1.PersistentVolumeClaim](c.core.PersistentVolumeClaims(metav1.NamespaceAll), listClaims)
}

// Volumes selects every PersistentVolume, for a list only.
func (c *Client) Volumes() Source[*corev1.PersistentVolume] {
	return listOnly[*corev1.PersistentVolume](c.core.PersistentVolumes(), listVolumes)
}

// StorageClasses selects every StorageClass, for a list only.
func (c *Client) StorageClasses() Source[*storagev1.StorageClass] {
	return listOnly[*storagev1.StorageClass](c.storage.StorageClasses(), listStorageClasses)
}

// CSINodes selects every CSINode, for a list only.
func (c *Client) CSINodes() Source[*storagev1.CSINode] {
	return listOnly[*storagev1.CSINode](c.storage.CSINodes(), listCSINodes)
}

// Quotas selects every ResourceQuota, for a list only.
func (c *Client) Quotas() Source[*corev1.ResourceQuota] {
	return listOnly[*corev1.ResourceQuota](c.core.ResourceQuotas(metav1.NamespaceAll), listQuotas)
}

// Namespaces selects every Namespace, for a list only.
func (c *Client) Namespaces() Source[*corev1.Namespace] {
	return listOnly[*corev1.Namespace](c.core.Namespaces(), listNamespaces)
}

// ReplicaSets selects every ReplicaSet, for a list only.
func (c *Client) ReplicaSets() Source[*appsv1.ReplicaSet] {
	return listOnly[*appsv1.ReplicaSet](c.apps.ReplicaSets(metav1.NamespaceAll), listReplicaSets)
}

// Deployments selects every Deployment, for a list only.
func (c *Client) Deployments() Source[*appsv1.Deployment] {
	return listOnly[*appsv1.Deployment](c.apps.Deployments(metav1.NamespaceAll), listDeployments)
}

// Jobs selects every Job, for a list only.
func (c *Client) Jobs() Source[*batchv1.Job] {
	return listOnly[*batchv1.Job](c.batch.Jobs(metav1.NamespaceAll), listJobs)
}

// ServicesIn lists a namespace's Services.
func (c *Client) ServicesIn(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	return List(ctx, c, c.Services(namespace), Whole[*corev1.Service])
}
