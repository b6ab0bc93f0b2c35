package drain

import (
	"context"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// Volumes follows the volumes attached to one node.
type Volumes struct {
	*kube.WatchCache[*storagev1.VolumeAttachment, string]
	// bound remembers the volume behind each claim, by namespace/name.
	bound map[string]string
}

// NewVolumes makes no request.
func NewVolumes(api *kube.Client, node string, changed func()) *Volumes {
	name := func(attachment *storagev1.VolumeAttachment) (string, bool) {
		return ptr.Deref(attachment.Spec.Source.PersistentVolumeName, attachment.Name), attachment.Spec.NodeName == node
	}
	return &Volumes{WatchCache: kube.NewWatchCache(api.Attachments(), name, changed), bound: map[string]string{}}
}

// Attached names the attached volumes, but for those of pods that stay: they never detach.
func (v *Volumes) Attached(ctx context.Context, api *kube.Client, staying []*model.Pod) ([]string, error) {
	attached := v.Items()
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
