package model

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// PDB is what a drain needs to know of a PodDisruptionBudget.
type PDB struct {
	Namespace, Name, Version string
	Selector                 labels.Selector

	Allowed, Healthy, Desired, Expected int
	// Taken counts the disruptions that evictions already sent have used or may use, and Allowed does not show yet.
	Taken int
	// EvictsUnready is unhealthyPodEvictionPolicy: AlwaysAllow.
	EvictsUnready bool
	// Fault is why the disruption controller cannot work the PDB out.
	Fault string
}

// NewPDB digests a PDB. Like the API server, it drops one whose selector it cannot read.
func NewPDB(pdb *policyv1.PodDisruptionBudget) (PDB, bool) {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	b := PDB{
		Namespace: pdb.Namespace, Name: pdb.Name, Version: pdb.ResourceVersion, Selector: selector,
		Healthy:  int(pdb.Status.CurrentHealthy),
		Desired:  int(pdb.Status.DesiredHealthy),
		Expected: int(pdb.Status.ExpectedPods),
	}
	// The API server refuses evictions until the status has caught up with the spec.
	if pdb.Status.ObservedGeneration >= pdb.Generation {
		b.Allowed = int(pdb.Status.DisruptionsAllowed)
	}
	b.EvictsUnready = ptr.Deref(pdb.Spec.UnhealthyPodEvictionPolicy, policyv1.IfHealthyBudget) == policyv1.AlwaysAllow
	condition := meta.FindStatusCondition(pdb.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if condition != nil && condition.Reason == policyv1.SyncFailedReason {
		b.Fault = condition.Message
	}
	return b, err == nil
}

// Key names the PDB across namespaces.
func (b *PDB) Key() string { return b.Namespace + "/" + b.Name }

// NeverAllows reports whether the PDB would allow no disruption even with every pod healthy.
func (b *PDB) NeverAllows() bool { return b.Allowed <= 0 && b.Expected > 0 && b.Desired >= b.Expected }

// CountsNoPods reports whether the PDB allows no disruption because Kubernetes expects no pods of it. That is
// how maxUnavailable, or a percentage, works out over pods that have no controller.
func (b *PDB) CountsNoPods() bool { return b.Allowed <= 0 && b.Expected == 0 && b.Healthy > 0 }

// PDBState is why a PDB refuses one more eviction. The zero value is that it allows it, or is short of
// healthy pods that may yet recover.
type PDBState int

// The states, from the mildest.
const (
	// AtMinimum means that it has exactly the healthy pods that it requires.
	AtMinimum PDBState = iota + 1
	// NeverAllows means that it requires every pod.
	NeverAllows
)

// State says how the PDB stands to the eviction of a pod.
func (b *PDB) State(pod *Pod) PDBState {
	switch {
	case b.Allowed > 0 || b.Waives(pod):
		return 0
	case b.NeverAllows():
		return NeverAllows
	case b.Healthy >= b.Desired:
		return AtMinimum
	default:
		return 0
	}
}

// Waives reports whether Kubernetes evicts this pod without using one of the PDB's disruptions.
func (b *PDB) Waives(pod *Pod) bool {
	return !pod.Ready && (b.EvictsUnready || b.Desired > 0 && b.Healthy >= b.Desired)
}

// SelectsHash reports whether a detached pod would fall out of the PDB.
func (b *PDB) SelectsHash() bool {
	requirements, _ := b.Selector.Requirements()
	return slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == appsv1.DefaultDeploymentUniqueLabelKey
	})
}

// Covering returns the PDBs that an eviction of the pod consults, by name.
func Covering(pdbs []PDB, pod *Pod) []*PDB {
	if pod.Pending {
		return nil
	}
	var found []*PDB
	for i := range pdbs {
		if pdbs[i].Selector.Matches(pod.Labels) {
			found = append(found, &pdbs[i])
		}
	}
	slices.SortFunc(found, func(a, b *PDB) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
