package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
)

// workloads has the objects that replace-first decides by, with only the fields that it reads.
type workloads struct {
	sets        map[types.NamespacedName]*appsv1.ReplicaSet
	deployments map[types.NamespacedName]*appsv1.Deployment
	services    map[string]map[string]*corev1.Service
	// setsOf has each Deployment's ReplicaSets.
	setsOf map[types.UID][]types.UID

	setsUnread, deploymentsUnread, servicesUnread string
}

func newWorkloads() *workloads {
	return &workloads{
		sets: map[types.NamespacedName]*appsv1.ReplicaSet{}, deployments: map[types.NamespacedName]*appsv1.Deployment{},
		services: map[string]map[string]*corev1.Service{}, setsOf: map[types.UID][]types.UID{},
	}
}

func (w *workloads) add(object runtime.Object) {
	identity := func(m metav1.ObjectMeta) (types.NamespacedName, metav1.ObjectMeta) {
		return types.NamespacedName{Namespace: m.Namespace, Name: m.Name}, metav1.ObjectMeta{Name: m.Name, UID: m.UID, OwnerReferences: m.OwnerReferences}
	}
	switch o := object.(type) {
	case *appsv1.ReplicaSet:
		if o.Spec.Replicas != nil && *o.Spec.Replicas == 0 && o.Status.Replicas == 0 {
			return // Most are old revisions.
		}
		key, meta := identity(o.ObjectMeta)
		if owner := metav1.GetControllerOfNoCopy(o); owner != nil && w.sets[key] == nil {
			w.setsOf[owner.UID] = append(w.setsOf[owner.UID], o.UID)
		}
		set := &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{Selector: o.Spec.Selector}}
		from, to := &o.Spec.Template.Spec, &set.Spec.Template.Spec
		to.ResourceClaims = from.ResourceClaims
		for _, v := range from.Volumes {
			if v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.EmptyDir == nil && v.DownwardAPI == nil {
				to.Volumes = append(to.Volumes, v)
			}
		}
		w.sets[key] = set
	case *appsv1.Deployment:
		key, meta := identity(o.ObjectMeta)
		w.deployments[key] = &appsv1.Deployment{
			ObjectMeta: meta,
			Spec:       appsv1.DeploymentSpec{Replicas: o.Spec.Replicas, Strategy: o.Spec.Strategy, MinReadySeconds: o.Spec.MinReadySeconds},
			Status:     appsv1.DeploymentStatus{Replicas: o.Status.Replicas, UpdatedReplicas: o.Status.UpdatedReplicas},
		}
	case *corev1.Service:
		first(w.services, o.Namespace, func() map[string]*corev1.Service { return map[string]*corev1.Service{} })[o.Name] =
			&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: o.Name}, Spec: corev1.ServiceSpec{Selector: o.Spec.Selector}}
	}
}

// Workloads answers replace-first's questions from one list of each kind. Where the right to list is missing,
// it reads each object once, as a drain would.
type Workloads struct {
	*workloads
	cluster *Cluster
	storage *Storage
	api     *kube.Client
}

// Workloads lists them the first time that they are asked for.
func (c *Cluster) Workloads(ctx context.Context, api *kube.Client, storage *Storage) (Workloads, error) {
	w, err := Derive(ctx, c, workloadsKey, func() (*workloads, error) {
		w := newWorkloads()
		for _, read := range []func() error{
			reader(ctx, api, api.ReplicaSets(), w.add, &w.setsUnread),
			reader(ctx, api, api.Deployments(), w.add, &w.deploymentsUnread),
			reader(ctx, api, api.Services(metav1.NamespaceAll), w.add, &w.servicesUnread),
		} {
			if err := read(); err != nil {
				return nil, err
			}
		}
		return w, nil
	})
	return Workloads{w, c, storage, api}, err
}

// ReplicaSet returns one, or nil.
func (w Workloads) ReplicaSet(ctx context.Context, namespace, name string) (*appsv1.ReplicaSet, error) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if w.setsUnread == "" {
		return w.sets[key], nil
	}
	return Derive(ctx, w.cluster, "ReplicaSet "+key.String(), func() (*appsv1.ReplicaSet, error) { return w.api.ReplicaSet(ctx, namespace, name) })
}

// Deployment returns one, or nil.
func (w Workloads) Deployment(ctx context.Context, namespace, name string) (*appsv1.Deployment, error) {
	key := types.NamespacedName{Namespace: namespace, Name: name}
	if w.deploymentsUnread == "" {
		return w.deployments[key], nil
	}
	return Derive(ctx, w.cluster, "Deployment "+key.String(), func() (*appsv1.Deployment, error) { return w.api.Deployment(ctx, namespace, name) })
}

// SetsOf returns the UIDs of a Deployment's ReplicaSets, as far as they could be listed.
func (w Workloads) SetsOf(deployment types.UID) []types.UID { return w.setsOf[deployment] }

// Claim returns a claim's access modes, or nil.
func (w Workloads) Claim(_ context.Context, namespace, name string) (*corev1.PersistentVolumeClaim, error) {
	claim := w.storage.Claims[types.NamespacedName{Namespace: namespace, Name: name}]
	if claim == nil {
		return nil, nil
	}
	return &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{AccessModes: claim.Modes}}, nil
}

// ServicesIn returns a namespace's Services, by name.
func (w Workloads) ServicesIn(ctx context.Context, namespace string) ([]*corev1.Service, error) {
	return Derive(ctx, w.cluster, "Services "+namespace, func() ([]*corev1.Service, error) {
		if w.servicesUnread != "" {
			return w.api.ServicesIn(ctx, namespace)
		}
		return slices.SortedFunc(maps.Values(w.services[namespace]), func(a, b *corev1.Service) int { return cmp.Compare(a.Name, b.Name) }), nil
	})
}
