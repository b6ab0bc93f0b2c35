package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/sluice/sluice/handlers/internal/kube"
)

// maxClaimReads bounds the claims that are read one by one for lack of the right to list them.
const maxClaimReads = 250

// Storage is the cluster's volumes.
type Storage struct {
	Claims  map[types.NamespacedName]*Claim
	Volumes map[string]*Volume
	Classes map[string]*Class
	// Limits is how many volumes each node can attach, by node and CSI driver.
	Limits map[string]map[string]int
	// These name a missing RBAC right, or are "". With Unread set, a claim or volume that is not here may exist
	// all the same. With ClassesUnread or LimitsUnread set, Classes or Limits is empty.
	Unread, ClassesUnread, LimitsUnread string
}

// Claim is a PersistentVolumeClaim.
type Claim struct {
	Key           types.NamespacedName
	Volume, Class string
	Modes         []corev1.PersistentVolumeAccessMode
	// Controller is its pod, for an ephemeral volume.
	Controller  types.UID
	Terminating bool
}

// Volume is a PersistentVolume.
type Volume struct {
	Name, Driver string
	// Reach selects the nodes that can use it. Nil is all.
	Reach *nodeaffinity.LazyErrorNodeSelector
	// Zones are the values that its zone and region labels allow.
	Zones map[string][]string
}

// Class is a StorageClass, as the volumes that it would provision.
type Class = Volume

// Attachment is a VolumeAttachment.
type Attachment struct {
	Node, Volume string
	// Detaching is since when it has been asked to go, and Fault why the driver has failed to detach it.
	Detaching time.Time
	Fault     string
}

// inTreeDriver names the CSI driver that has taken over from one of Kubernetes' own plugins, and counts its volumes.
func inTreeDriver(v *corev1.PersistentVolumeSource) string {
	switch {
	case v.AWSElasticBlockStore != nil:
		return "ebs.csi.aws.com"
	case v.GCEPersistentDisk != nil:
		return "pd.csi.storage.gke.io"
	case v.AzureDisk != nil:
		return "disk.csi.azure.com"
	case v.Cinder != nil:
		return "cinder.csi.openstack.org"
	default:
		return ""
	}
}

func newClaim(whole *corev1.PersistentVolumeClaim) *Claim {
	claim := &Claim{
		Key: types.NamespacedName{Namespace: whole.Namespace, Name: whole.Name}, Volume: whole.Spec.VolumeName,
		Class: ptr.Deref(whole.Spec.StorageClassName, ""), Modes: whole.Spec.AccessModes, Terminating: whole.DeletionTimestamp != nil,
	}
	if owner := metav1.GetControllerOfNoCopy(whole); owner != nil {
		claim.Controller = owner.UID
	}
	return claim
}

// reaches keeps one selector for all the volumes of a zone.
type reaches map[string]*nodeaffinity.LazyErrorNodeSelector

func (r reaches) volume(whole *corev1.PersistentVolume) *Volume {
	v := &Volume{Name: whole.Name, Driver: inTreeDriver(&whole.Spec.PersistentVolumeSource)}
	if whole.Spec.CSI != nil {
		v.Driver = whole.Spec.CSI.Driver
	}
	if a := whole.Spec.NodeAffinity; a != nil && a.Required != nil {
		v.Reach = first(r, encoded(a.Required), func() *nodeaffinity.LazyErrorNodeSelector { return nodeaffinity.NewLazyErrorNodeSelector(a.Required) })
	}
	for key, beta := range ZoneLabels {
		if value := cmp.Or(whole.Labels[key], whole.Labels[beta]); value != "" {
			if v.Zones == nil {
				v.Zones = map[string][]string{}
			}
			v.Zones[key] = strings.Split(value, "__")
		}
	}
	return v
}

// ZoneLabels are the labels that say where a volume or a node is, each with its older spelling.
var ZoneLabels = map[string]string{
	corev1.LabelTopologyZone: corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyRegion: corev1.LabelFailureDomainBetaRegion,
}

func newClass(whole *storagev1.StorageClass) *Class {
	class, allowed := &Class{Name: whole.Name, Driver: whole.Provisioner}, &corev1.NodeSelector{}
	for _, topology := range whole.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, e := range topology.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: e.Key, Operator: corev1.NodeSelectorOpIn, Values: e.Values})
		}
		allowed.NodeSelectorTerms = append(allowed.NodeSelectorTerms, term)
	}
	if len(allowed.NodeSelectorTerms) > 0 {
		class.Reach = nodeaffinity.NewLazyErrorNodeSelector(allowed)
	}
	return class
}

func newAttachment(whole *storagev1.VolumeAttachment) Attachment {
	a := Attachment{Node: whole.Spec.NodeName, Volume: ptr.Deref(whole.Spec.Source.PersistentVolumeName, whole.Name)}
	if whole.DeletionTimestamp != nil {
		a.Detaching = whole.DeletionTimestamp.Time
	}
	if fault := whole.Status.DetachError; fault != nil {
		a.Fault = cmp.Or(fault.Message, "no message")
	}
	return a
}

func (s *Storage) addClaim(whole *corev1.PersistentVolumeClaim) {
	claim := newClaim(whole)
	s.Claims[claim.Key] = claim
}

func (s *Storage) addVolume(seen reaches, whole *corev1.PersistentVolume) {
	s.Volumes[whole.Name] = seen.volume(whole)
}

func (s *Storage) addClass(whole *storagev1.StorageClass) { s.Classes[whole.Name] = newClass(whole) }

func (s *Storage) addLimits(node *storagev1.CSINode) {
	limits := map[string]int{}
	for _, driver := range node.Spec.Drivers {
		if driver.Allocatable != nil && driver.Allocatable.Count != nil {
			limits[driver.Name] = int(*driver.Allocatable.Count)
		}
	}
	if len(limits) > 0 {
		s.Limits[node.Name] = limits
	}
}

// StorageFor returns the storage with these pods' claims and volumes in it. It makes requests only if they could
// not be listed: an agent that was upgraded without its RBAC may still read them one by one.
func (c *Cluster) StorageFor(ctx context.Context, api *kube.Client, pods []Pod) (*Storage, error) {
	details, err := c.Details(ctx, api)
	if err != nil {
		return nil, err
	}
	s := details.Storage
	if s.Unread == "" {
		return s, nil
	}
	var keys []types.NamespacedName
	for _, pod := range pods {
		for _, name := range pod.Claims {
			if key := (types.NamespacedName{Namespace: pod.Namespace, Name: name}); pod.Workload() && len(keys) < maxClaimReads && !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
		}
	}
	more := *s
	more.Claims, more.Volumes = maps.Clone(s.Claims), maps.Clone(s.Volumes)
	for _, key := range keys {
		claim, err := Derive(ctx, c, "claim "+key.String(), func() (*corev1.PersistentVolumeClaim, error) { return api.Claim(ctx, key.Namespace, key.Name) })
		var bound *corev1.PersistentVolume
		if claim != nil && claim.Spec.VolumeName != "" {
			bound, err = Derive(ctx, c, "volume "+claim.Spec.VolumeName, func() (*corev1.PersistentVolume, error) { return api.Volume(ctx, claim.Spec.VolumeName) })
		}
		if err != nil {
			return nil, err
		}
		if claim != nil {
			more.addClaim(claim)
		}
		if bound != nil {
			more.addVolume(reaches{}, bound)
		}
	}
	return &more, nil
}
