package removal

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/snapshot"
)

const (
	// forcedDetach is how long Kubernetes waits for an unreachable node to unmount a volume.
	forcedDetach = 6 * time.Minute
	// slowDetach is how long a volume that is being detached may take before it is taken to be stuck.
	slowDetach = 2 * time.Minute
)

func (w *world) Attached(f *plan.Forecast) (stuck []string) {
	kept := w.volumesOf(f.Last.Staying())
	for _, a := range w.index.Details().Attachments[f.Node] {
		failing := a.Fault != "" || !a.Detaching.IsZero() && w.start.Sub(a.Detaching) > slowDetach
		if !slices.Contains(kept, a.Volume) && (failing || f.Unreachable && f.VolumeTimeout() < forcedDetach) {
			stuck = append(stuck, a.Volume)
		}
	}
	return stuck
}

func (p *planning) volumesOf(pods []*model.Pod) (volumes []string) {
	for _, pod := range pods {
		for _, name := range pod.Claims {
			if claim := p.storage.Claims[types.NamespacedName{Namespace: pod.Namespace, Name: name}]; claim != nil {
				volumes = append(volumes, claim.Volume)
			}
		}
	}
	return volumes
}

// volumeWarnings are about attachments that evicting the node's pods will do nothing about.
func (p *planning) volumeWarnings(node leavingNode) (warnings []string) {
	if node.options.VolumeTimeout == 0 {
		return nil
	}
	used := p.volumesOf(node.pods)
	for _, a := range p.index.Details().Attachments[node.Name] {
		if warning := volumeWarning(a, used); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func volumeWarning(a snapshot.Attachment, used []string) string {
	switch {
	case a.Fault != "":
		return "volume " + a.Volume + " has failed to detach; its VolumeAttachment says why" // That may name addresses.
	case a.Detaching.IsZero() && !slices.Contains(used, a.Volume):
		return "volume " + a.Volume + " is attached though no pod here uses it, and the drain fails unless it detaches"
	default:
		return ""
	}
}
