// Package nodestate follows whether the nodes of a pool are in service, and tells a backend what has changed
// since it last asked.
package nodestate

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// maxNodeBytes leaves room, in the largest status that an agent sends, for every known fingerprint to be outdated.
	maxNodeBytes = 300 << 10
	// maxText is for the fields whose length Kubernetes does not limit.
	maxText = 1024
)

// Of returns a node's state. Answers share it, so it must not be changed.
func Of(node *corev1.Node) *sluicev1.NodeState {
	s := &sluicev1.NodeState{
		Name: node.Name, Uid: string(node.UID), ProviderId: spec.Clip(node.Spec.ProviderID, maxText), Zone: node.Labels[corev1.LabelTopologyZone],
		Ready: model.NodeReady(node), Cordoned: node.Spec.Unschedulable, Unavailable: model.NodeUnavailable(node),
		BootId: spec.Clip(node.Status.NodeInfo.BootID, maxText), CreateTime: timestamppb.New(node.CreationTimestamp.Time),
	}
	if s.GetCordoned() {
		r := record.OfNode(node)
		s.ActionId, s.CordonAction = spec.Clip(r.Action, maxText), spec.Clip(r.Cordon, maxText)
	}
	// Not a hash of the protobuf encoding, which may differ between builds.
	sum := sha256.Sum256(fmt.Appendf(nil, "%x,%x,%x,%x,%t,%t,%t,%x,%x,%x,%d", s.GetName(), s.GetUid(), s.GetProviderId(), s.GetZone(),
		s.GetReady(), s.GetCordoned(), s.GetUnavailable(), s.GetBootId(), s.GetActionId(), s.GetCordonAction(), s.GetCreateTime().GetSeconds()))
	s.Fingerprint = binary.BigEndian.Uint64(sum[:])
	return s
}

// Changes says how the nodes differ from the known fingerprints. It is never nil.
func Changes(nodes []*sluicev1.NodeState, known []uint64) *sluicev1.NodeChanges {
	outdated := make(map[uint64]bool, len(known))
	for _, fingerprint := range known {
		outdated[fingerprint] = true
	}
	var changed []*sluicev1.NodeState
	for _, node := range nodes {
		if !outdated[node.GetFingerprint()] {
			changed = append(changed, node)
		}
		delete(outdated, node.GetFingerprint())
	}
	slices.SortFunc(changed, func(a, b *sluicev1.NodeState) int { return cmp.Compare(a.GetName(), b.GetName()) })
	changes := &sluicev1.NodeChanges{Nodes: changed, Outdated: slices.Sorted(maps.Keys(outdated))}
	size := 0
	for i, node := range changed {
		if size += proto.Size(node); i == spec.MaxNodes || size > maxNodeBytes {
			changes.Nodes, changes.More = changed[:i], true
			break
		}
	}
	return changes
}
