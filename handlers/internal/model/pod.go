// Package model is Sluice's view of pods, PodDisruptionBudgets (PDBs) and nodes, and the rules about them that
// every other package shares. It makes no request.
package model

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/record"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// DeletionReason is the reason of the DisruptionTarget condition that the fallback sets, and of the
	// Failed phase that it sets before a delete with zero grace.
	DeletionReason = "DeletionBySluice"
	evictionReason = "EvictionByEvictionAPI"

	// CriticalOrder is the wave of system-critical pods.
	CriticalOrder    = 1000
	orderKey         = "sluice/drain-order"
	criticalPriority = 2_000_000_000 // That of system-cluster-critical; users' classes stay below.
)

// Pod is what a drain needs to know of a pod. It is never changed once made.
type Pod struct {
	Namespace, Name, Node string
	UID                   types.UID
	Version               string
	Labels                labels.Set
	// Owner is the pod's controller, or for a detached pod the one that it had.
	Owner    Owner
	Detached *record.Detached

	Mirror, Finished, Pending, Ready bool
	LocalData                        bool
	// RunsOnce is set for a pod whose containers are not always restarted, as those of Jobs and workflows.
	RunsOnce    bool
	Claims      []string
	Tolerations []corev1.Toleration
	// Pinned is set for a pod that was created with its node's name, and IgnoresCordon also for one that
	// tolerates the cordon.
	Pinned, IgnoresCordon bool
	// Order is the pod's wave. It comes from the pod's priority unless ExplicitOrder is set.
	Order         int
	ExplicitOrder bool
	OptOut        OptOut
	// Warnings are about annotations that are meant for a drain and could not be read.
	Warnings []string

	// OwnGrace is what its spec asks for. Grace is the same, or once it is terminating, what it was given.
	Grace, OwnGrace time.Duration
	DueBy           time.Time // Its deletionTimestamp: when its grace ends.
	Finalizers      []string
	Disrupted       bool             // The fallback has set its condition.
	Removal         sluicev1.Outcome // What its DisruptionTarget condition says was done to it.
}

// Owner is a pod's controller. The zero value is none.
type Owner struct {
	Kind, Name string
	UID        types.UID
}

// NewPod digests a pod. It keeps every pod; the second result is for use as a kube.Digest.
func NewPod(pod *corev1.Pod) (*Pod, bool) {
	p := &Pod{
		Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName,
		UID: pod.UID, Version: pod.ResourceVersion, Labels: pod.Labels,
		Detached: record.OfPod(pod),
		// The containers of a pod that Sluice has marked Failed may still run.
		Finished:    pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != DeletionReason,
		Pending:     pod.Status.Phase == corev1.PodPending,
		RunsOnce:    pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure,
		Tolerations: pod.Spec.Tolerations,
		Grace:       gracePeriod(cmp.Or(pod.DeletionGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds)),
		OwnGrace:    gracePeriod(pod.Spec.TerminationGracePeriodSeconds),
		Finalizers:  pod.Finalizers,
	}
	_, p.Mirror = pod.Annotations[corev1.MirrorPodAnnotationKey]
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		p.Owner = Owner{Kind: owner.Kind, Name: owner.Name, UID: owner.UID}
	} else if p.Detached != nil {
		p.Owner = Owner{Kind: "ReplicaSet", Name: p.Detached.ReplicaSet, UID: p.Detached.ReplicaSetUID}
	}
	if pod.DeletionTimestamp != nil {
		p.DueBy = pod.DeletionTimestamp.Time
	}
	// A scheduler's binding leaves no mark in managedFields; a creator that names the node does.
	p.Pinned = slices.ContainsFunc(pod.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return record.Manages(e, "nodeName") })
	p.IgnoresCordon = p.Pinned || p.Tolerates(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	p.readConditions(pod)
	p.readVolumes(pod)
	p.readOrder(pod)
	p.readOptOut(pod)
	return p, true
}

func gracePeriod(seconds *int64) time.Duration {
	const century = 100 * 365 * 24 * 3600 // Beyond this, a Duration would overflow.
	return time.Duration(min(ptr.Deref(seconds, corev1.DefaultTerminationGracePeriodSeconds), century)) * time.Second
}

func (p *Pod) readConditions(pod *corev1.Pod) {
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == corev1.PodReady:
			p.Ready = true
		case condition.Type == corev1.DisruptionTarget && condition.Reason == evictionReason:
			p.Removal = sluicev1.Outcome_OUTCOME_EVICTED
		case condition.Type == corev1.DisruptionTarget && condition.Reason == DeletionReason:
			p.Removal, p.Disrupted = sluicev1.Outcome_OUTCOME_DELETED, true
		}
	}
}

func (p *Pod) readVolumes(pod *corev1.Pod) {
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.EmptyDir != nil:
			p.LocalData = true
		case volume.PersistentVolumeClaim != nil:
			p.Claims = append(p.Claims, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			p.Claims = append(p.Claims, pod.Name+"-"+volume.Name)
		}
	}
}

func (p *Pod) readOrder(pod *corev1.Pod) {
	if pod.Spec.Priority != nil && *pod.Spec.Priority >= criticalPriority {
		p.Order = CriticalOrder
	}
	text, set := pod.Annotations[orderKey]
	if !set {
		return
	}
	if order, err := strconv.ParseInt(strings.TrimSpace(text), 10, 32); err == nil {
		p.Order, p.ExplicitOrder = int(order), true
	} else {
		p.Warnings = append(p.Warnings, fmt.Sprintf("%s: %.40q is not an integer, and is ignored", orderKey, text))
	}
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// OwnLabels are the pod's labels with those that Sluice has removed for the time being.
func (p *Pod) OwnLabels() labels.Set {
	if p.Detached == nil {
		return p.Labels
	}
	own := labels.Merge(p.Labels, p.Detached.ServiceLabels)
	own[appsv1.DefaultDeploymentUniqueLabelKey] = p.Detached.Hash
	return own
}

// Disconnected reports whether Sluice has taken the pod out of its Services.
func (p *Pod) Disconnected() bool { return p.Detached != nil && len(p.Detached.ServiceLabels) > 0 }

// Terminating reports whether the pod has been told to stop.
func (p *Pod) Terminating() bool { return !p.DueBy.IsZero() }

// Unmanaged reports whether nothing would recreate the pod.
func (p *Pod) Unmanaged() bool { return p.Owner == Owner{} }

// Tolerates reports whether the pod puts up with a taint for good. The first matching toleration counts.
func (p *Pod) Tolerates(taint corev1.Taint) bool {
	for _, toleration := range p.Tolerations {
		if toleration.ToleratesTaint(logr.Discard(), &taint, true) {
			return toleration.TolerationSeconds == nil
		}
	}
	return false
}

// Origin is what a pod shares with one that is made in its place.
func (p *Pod) Origin() string { return cmp.Or(string(p.Owner.UID), p.String()) }

// OfDaemonSet reports whether the pod's controller is a DaemonSet.
func (p *Pod) OfDaemonSet() bool { return p.Owner.Kind == "DaemonSet" }

// OfDeployment reports whether the pod looks like a Deployment's.
func (p *Pod) OfDeployment() bool {
	return p.Owner.Kind == "ReplicaSet" && (p.Detached != nil || p.Labels.Has(appsv1.DefaultDeploymentUniqueLabelKey))
}

// OfRollout reports whether the pod looks like an Argo Rollout's.
func (p *Pod) OfRollout() bool {
	return p.Owner.Kind == "ReplicaSet" && p.Labels.Has("rollouts-pod-template-hash") && !p.OfDeployment()
}

// CheckRecords refuses to go on with a pod that a later release has detached.
func CheckRecords(pods ...*Pod) error {
	for _, pod := range pods {
		if pod.Detached != nil && pod.Detached.TooNew() {
			return &record.TooNewError{Key: record.DetachedKey, Object: "pod " + pod.String()}
		}
	}
	return nil
}
