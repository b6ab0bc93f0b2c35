package snapshot

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
)

// Details is what a prediction needs beside nodes, pods and PDBs. Each field whose name ends in Unread is a
// missing RBAC right, or "".
type Details struct {
	Storage *Storage
	// Attachments are by node, and Quotas by namespace.
	Attachments map[string][]Attachment
	Quotas      map[string][]*Quota
	// Namespaces has their labels, if any pod selects on those.
	Namespaces map[string]labels.Set

	AttachmentsUnread, QuotasUnread, NamespacesUnread string

	reaches reaches
}

func newDetails() *Details {
	return &Details{
		Storage: &Storage{
			Claims: map[types.NamespacedName]*Claim{}, Volumes: map[string]*Volume{}, Classes: map[string]*Class{}, Limits: map[string]map[string]int{},
		},
		Attachments: map[string][]Attachment{}, Quotas: map[string][]*Quota{}, Namespaces: map[string]labels.Set{}, reaches: reaches{},
	}
}

// Details reads them the first time that they are asked for, so that a listing of nodes does not pay for them.
func (c *Cluster) Details(ctx context.Context, api *kube.Client) (*Details, error) {
	return Derive(ctx, c, detailsKey, func() (*Details, error) {
		d := newDetails()
		s := d.Storage
		reads := []func() error{
			reader(ctx, api, api.Attachments(), d.add, &d.AttachmentsUnread),
			reader(ctx, api, api.Quotas(), d.add, &d.QuotasUnread),
		}
		if c.selectsNamespaces {
			reads = append(reads, reader(ctx, api, api.Namespaces(), d.add, &d.NamespacesUnread))
		}
		if c.hasClaims {
			reads = append(reads,
				reader(ctx, api, api.Claims(), d.add, &s.Unread), reader(ctx, api, api.Volumes(), d.add, &s.Unread),
				reader(ctx, api, api.StorageClasses(), d.add, &s.ClassesUnread), reader(ctx, api, api.CSINodes(), d.add, &s.LimitsUnread))
		}
		for _, read := range reads {
			if err := read(); err != nil {
				return nil, err
			}
		}
		return d, nil
	})
}

// add may be given the same object twice, since a list that fails halfway starts again.
func (d *Details) add(object runtime.Object) {
	switch o := object.(type) {
	case *storagev1.VolumeAttachment:
		if a := newAttachment(o); !slices.Contains(d.Attachments[a.Node], a) {
			d.Attachments[a.Node] = append(d.Attachments[a.Node], a)
		}
	case *corev1.ResourceQuota:
		if q := newQuota(o); !slices.ContainsFunc(d.Quotas[q.Namespace], func(other *Quota) bool { return other.Name == q.Name }) {
			d.Quotas[q.Namespace] = append(d.Quotas[q.Namespace], q)
		}
	case *corev1.Namespace:
		d.Namespaces[o.Name] = o.Labels
	case *corev1.PersistentVolumeClaim:
		d.Storage.addClaim(o)
	case *corev1.PersistentVolume:
		d.Storage.addVolume(d.reaches, o)
	case *storagev1.StorageClass:
		d.Storage.addClass(o)
	case *storagev1.CSINode:
		d.Storage.addLimits(o)
	}
}

type object interface {
	metav1.Object
	runtime.Object
}

// reader returns a function that gives add every object of a source. If the agent may not list
// them, it names the missing right in unread.
func reader[T object](ctx context.Context, api *kube.Client, source kube.Source[T], add func(runtime.Object), unread *string) func() error {
	return func() error {
		_, err := kube.List(ctx, api, source, func(o T) (struct{}, bool) {
			add(o)
			return struct{}{}, false
		})
		if refusal, ok := errors.AsType[*kube.Error](err); ok && refusal.Kind == model.Forbidden {
			*unread = refusal.Right.String()
			return nil
		}
		return err
	}
}
