package drain

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/wake"
)

type sharedAttachments = kube.SharedWatch[*storagev1.VolumeAttachment, string]

func volumeName(attachment *storagev1.VolumeAttachment) (string, bool) {
	return ptr.Deref(attachment.Spec.Source.PersistentVolumeName, attachment.Name), true
}

// Volumes is one node's part of the shared watch on VolumeAttachments. Err, Forbidden and Close accept nil.
type Volumes struct {
	node  string
	cache *kube.WatchCache[*storagev1.VolumeAttachment, string]
	stop  func()
	// bound remembers the volume behind each claim, by namespace/name.
	bound map[string]string
}

// OpenVolumes follows the volumes that are attached to a node, and raises changed, until Close.
//
// A watch that lags shows a volume as attached for too long, which is safe, but could also miss one that was
// attached a moment ago. The node's own status names its CSI volumes, so if that has more, they are listed again.
func (d *Drainer) OpenVolumes(ctx context.Context, api *kube.Client, node *corev1.Node, changed wake.Signal) (*Volumes, error) {
	stop := d.attachments.Listen(changed)
	cache, err := d.attachments.OpenCurrent(ctx, api)
	if err == nil && len(cache.In(node.Name)) < csiVolumes(node) {
		d.attachments.Doubt()
		cache, err = d.attachments.Open(ctx, api)
	}
	if err != nil {
		stop()
		return nil, err
	}
	return &Volumes{node: node.Name, cache: cache, stop: stop, bound: map[string]string{}}, nil
}

func csiVolumes(node *corev1.Node) (count int) {
	for _, volume := range node.Status.VolumesAttached {
		if strings.HasPrefix(string(volume.Name), "kubernetes.io/csi/") {
			count++
		}
	}
	return count
}

// Close ends the node's part in the watch.
func (v *Volumes) Close() {
	if v != nil {
		v.stop()
	}
}

// Err says why the view is not being kept current, or is nil.
func (v *Volumes) Err() error {
	if v == nil {
		return nil
	}
	return v.cache.Err()
}

// Forbidden is Err if that is a missing right, and otherwise nil.
func (v *Volumes) Forbidden() error {
	if v == nil {
		return nil
	}
	return v.cache.Forbidden()
}

// Attached names the attached volumes, but for those of pods that stay: they never detach.
func (v *Volumes) Attached(ctx context.Context, api *kube.Client, staying []*model.Pod) ([]string, error) {
	attached := v.cache.In(v.node)
	if len(attached) == 0 {
		return nil, nil
	}
	inUse := map[string]bool{}
	for _, pod := range staying {
		for _, name := range pod.Claims {
			key := pod.Namespace + "/" + name
			if _, known := v.bound[key]; !known {
				claim, err := api.Claim(ctx, pod.Namespace, name)
				if err != nil {
					return attached, err
				}
				v.bound[key] = ""
				if claim != nil {
					v.bound[key] = claim.Spec.VolumeName
				}
			}
			inUse[v.bound[key]] = true
		}
	}
	return slices.DeleteFunc(attached, func(volume string) bool { return inUse[volume] }), nil
}
