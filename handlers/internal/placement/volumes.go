package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/snapshot"
)

// volumeNeeds is what a pod's claims ask of a node.
type volumeNeeds struct {
	// obstacle keeps the pod off every node.
	obstacle string
	mounts   []mount
	// soleUsers are the pods that hold one of its ReadWriteOncePod claims.
	soleUsers []*Pod
}

type mount struct {
	claim string
	// Volume is the claim's class, if the volume has yet to be made.
	*snapshot.Volume
	outOfReach string
}

func (c *Cluster) claimOf(pod snapshot.Pod, name string) *snapshot.Claim {
	return c.storage.Claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]
}

// needsNewVolume also holds for an ephemeral volume, which goes with its pod.
func needsNewVolume(pod snapshot.Pod, claim *snapshot.Claim) bool {
	return claim.Volume == "" || claim.Controller == pod.UID || claim.Terminating
}

func (a *attempt) readVolumes() {
	v := &a.volumes
	for _, name := range a.pod.Claims {
		claim := a.claimOf(a.pod, name)
		switch {
		case claim == nil && a.storage.Unread != "":
		case claim == nil:
			v.obstacle = "its PersistentVolumeClaim " + name + " does not exist"
		case claim.Terminating && a.pod.Owner.Kind != "StatefulSet" && claim.Controller != a.pod.UID:
			v.obstacle = "its PersistentVolumeClaim " + name + " is being deleted"
		case needsNewVolume(a.pod, claim):
			if class := a.storage.Classes[claim.Class]; class != nil {
				v.mounts = append(v.mounts, mount{name, class, "outside the allowed topologies of StorageClass " + class.Name})
			}
		default:
			if volume := a.storage.Volumes[claim.Volume]; volume != nil {
				v.mounts = append(v.mounts, mount{name, volume, "out of reach of volume " + volume.Name})
			}
			if slices.Contains(claim.Modes, corev1.ReadWriteOncePod) {
				v.soleUsers = slices.AppendSeq(v.soleUsers, a.usersOf(claim.Key))
			}
		}
	}
}

func (a *attempt) volumeObjection(h *host) string {
	for _, m := range a.volumes.mounts {
		if !reaches(h, m.Volume) {
			return m.outOfReach
		}
	}
	// Only preemption, which tries a node without some of its pods, gets past this.
	if slices.ContainsFunc(a.volumes.soleUsers, func(user *Pod) bool { return user.host != h.index || slices.Contains(h.pods, user) }) {
		return "of no use while another pod holds its ReadWriteOncePod volume"
	}
	for _, m := range a.volumes.mounts {
		if limit, limited := h.limits[m.Driver]; limited && a.exceeds(h, m.Driver, limit) {
			return "at the limit of attached volumes for " + m.Driver
		}
	}
	return ""
}

func reaches(h *host, volume *snapshot.Volume) bool {
	if volume.Reach != nil {
		if matches, err := volume.Reach.Match(h.Node.Node); !matches || err != nil {
			return false
		}
	}
	// The scheduler takes a node with no zone or region at all to be in a cluster of one zone.
	located, outside := false, false
	if len(volume.Zones) > 0 {
		for key, beta := range snapshot.ZoneLabels {
			value := cmp.Or(h.Labels[key], h.Labels[beta])
			allowed, confined := volume.Zones[key]
			located, outside = located || value != "", outside || confined && !slices.Contains(allowed, value)
		}
	}
	return !located || !outside
}

// exceeds counts a claim once, however many of the node's pods use it.
func (a *attempt) exceeds(h *host, driver string, limit int) bool {
	var attached []*snapshot.Claim
	for _, pod := range h.pods {
		for _, name := range pod.Claims {
			claim := a.claimOf(pod.Pod, name)
			if claim == nil || slices.Contains(attached, claim) {
				continue
			}
			if volume := cmp.Or(a.storage.Volumes[claim.Volume], a.storage.Classes[claim.Class]); volume != nil && volume.Driver == driver {
				attached = append(attached, claim)
			}
		}
	}
	added := 0
	for _, m := range a.volumes.mounts {
		if m.Driver == driver && !slices.Contains(attached, a.claimOf(a.pod, m.claim)) {
			added++
		}
	}
	return added > 0 && len(attached)+added > limit
}
