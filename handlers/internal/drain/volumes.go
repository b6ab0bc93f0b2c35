package drain

import (
	"context"
	"crypto/sha256"
	"fmt"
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

// Volumes is one node's part of the shared watch on VolumeAttachments.
//
// A watch that lags shows a volume as attached for too long, which is safe. But it could also miss one. So
// each volume that the node's status has named is looked up live if the watch does not show it, and where that
// status may not tell all, the VolumeAttachments are listed again.
type Volumes struct {
	shared *sharedAttachments
	node   string
	// named holds the names of those volumes' VolumeAttachments.
	named  map[string]bool
	unsure bool
	// cache and stop are set by Open.
	cache *kube.WatchCache[*storagev1.VolumeAttachment, string]
	stop  func()
	// bound remembers the volume behind each claim, by namespace/name.
	bound map[string]string
}

// Volumes makes no request. Set unsure unless the node is as it was before any pod was removed, because
// a volume leaves the node's status before it is detached.
func (d *Drainer) Volumes(node *corev1.Node, unsure bool) *Volumes {
	v := &Volumes{shared: d.attachments, node: node.Name, named: map[string]bool{}, unsure: unsure, bound: map[string]string{}}
	v.noteNode(node)
	return v
}

// noteNode takes in a later version of the node.
func (v *Volumes) noteNode(node *corev1.Node) {
	for _, volume := range node.Status.VolumesAttached {
		if name, csi := strings.CutPrefix(string(volume.Name), "kubernetes.io/csi/"); csi {
			driver, handle, _ := strings.Cut(name, "^")
			v.named[fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node.Name)))] = true // As Kubernetes names it.
		}
	}
}

// NotePods takes in the node's pods. The node's status lacks a volume that is still being attached.
func (v *Volumes) NotePods(pods []*model.Pod) {
	v.unsure = v.unsure || slices.ContainsFunc(pods, func(pod *model.Pod) bool { return pod.Pending && len(pod.Claims) > 0 })
}

// Open follows the node's volumes, and raises changed, until Close.
func (v *Volumes) Open(ctx context.Context, api *kube.Client, changed wake.Signal) error {
	v.stop = v.shared.Listen(changed)
	if v.unsure {
		v.shared.Doubt()
	}
	cache, err := v.shared.OpenCurrent(ctx, api)
	if err != nil {
		return err
	}
	for name := range v.named {
		if cache.Get(v.node, name) != "" {
			continue
		}
		missed, err := kube.List(ctx, api, api.AttachmentNamed(name), kube.Whole[*storagev1.VolumeAttachment])
		if err != nil {
			return err
		}
		for _, attachment := range missed {
			cache.Learn(attachment)
		}
	}
	v.cache = cache
	return nil
}

// opened reports whether Open has succeeded.
func (v *Volumes) opened() bool { return v.cache != nil }

// Close ends the node's part in the watch.
func (v *Volumes) Close() {
	if v.stop != nil {
		v.stop()
	}
}

// Err says why the view is not being kept current, or is nil.
func (v *Volumes) Err() error {
	if !v.opened() {
		return nil
	}
	return v.cache.Err()
}

// Forbidden is Err if that is a missing right, and otherwise nil.
func (v *Volumes) Forbidden() error {
	if !v.opened() {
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
