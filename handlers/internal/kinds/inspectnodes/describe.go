package inspectnodes

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/record"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// describe returns all that a listing tells the backend about a node.
func describe(node *snapshot.Node) *sluicev1.Node {
	entry := &sluicev1.Node{
		Name: node.Name, Uid: string(node.UID), ProviderId: node.Spec.ProviderID, Labels: node.Labels,
		Ready: model.NodeReady(node.Node), ReadyStatus: string(model.ReadyStatus(node.Node)), Unavailable: model.NodeUnavailable(node.Node),
		Cordoned: node.Spec.Unschedulable, CordonAction: record.OfNode(node.Node).Cordon,
		CreateTime: timestamppb.New(node.CreationTimestamp.Time),
		BootId:     node.Status.NodeInfo.BootID, KubeletVersion: node.Status.NodeInfo.KubeletVersion,
		Allocatable: node.Allocatable.ByName(), Requested: node.Requested.ByName(),
	}
	if managers := record.CordonManagers(node.Node); entry.GetCordonAction() != "" {
		entry.CordonedBy = record.FieldManager
	} else if entry.GetCordoned() && len(managers) > 0 {
		entry.CordonedBy = managers[len(managers)-1].Manager
	}
	for _, taint := range node.Spec.Taints {
		entry.Taints = append(entry.Taints, &sluicev1.Taint{Key: taint.Key, Value: taint.Value, Effect: string(taint.Effect)})
	}
	for _, pod := range node.Pods {
		if !pod.Finished {
			entry.Pods++
		}
		if pod.Workload() {
			entry.WorkloadPods++
		}
	}
	return entry
}
