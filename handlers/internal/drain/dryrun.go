package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice/sluice/handlers/internal/halt"
	"github.com/sluice/sluice/handlers/internal/kube"
	"github.com/sluice/sluice/handlers/internal/model"
	"github.com/sluice/sluice/handlers/internal/placement"
	"github.com/sluice/sluice/handlers/internal/plan"
	"github.com/sluice/sluice/handlers/internal/replace"
	"github.com/sluice/sluice/handlers/internal/report"
	"github.com/sluice/sluice/handlers/internal/snapshot"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// Predict says how a drain of these pods would end as things stand, and writes nothing. It does not even
// send dry-run evictions: they spend nothing, so they cannot show a PDB running out.
//
// Besides the status, it returns the error that the drain would end with, and the pods that it would
// leave running. Alongside names other nodes that would be drained at the same time.
func Predict(ctx context.Context, api *kube.Client, view *snapshot.Cluster, node *corev1.Node, pods []*model.Pod, options plan.Options, alongside []string) (*sluicev1.Status, []*model.Pod, error) {
	cluster := placement.New(api, view, node.Name, alongside...)
	now := time.Now()
	state := plan.New(options, now, now, nil)
	state.Unreachable = model.Unreachable(node)
	policies := replace.NewNetworkPolicies(api)
	ask := func(step plan.Step) (plan.Answer, error) {
		if step.Op == plan.Locate {
			return locate(ctx, cluster, step.Pod)
		}
		if step.Op == plan.Examine {
			return Examine(ctx, api, step), nil
		}
		if step.Op == plan.Disconnect {
			remove, obstacle, err := replace.EvaluateServices(ctx, api, policies, step)
			return plan.Answer{Disconnected: len(remove) > 0, Obstacle: obstacle}, err
		}
		detachment, obstacle, err := replace.Evaluate(ctx, api, step, alongside...)
		return plan.Answer{Detached: detachment != nil, Obstacle: obstacle}, err
	}
	forecast, err := plan.Predict(state, pods, view.PDBs, ask)
	if err != nil {
		return nil, nil, err
	}
	status := report.Forecast(state, forecast)
	warnings, err := consequences(ctx, cluster, forecast)
	if err != nil {
		return nil, nil, err
	}
	status.Warnings = slices.Concat(warnings, status.GetWarnings())
	if forecast.Last.Phase == plan.Failed {
		err = halt.Failed(status.GetReason(), "%s", status.GetMessage())
	}
	return status, forecast.Last.Staying(), err
}

// consequences warns of workloads that would stop serving, and of pods with nowhere to go.
func consequences(ctx context.Context, cluster *placement.Cluster, forecast plan.Forecast) ([]string, error) {
	goingReady, covered := map[types.UID]int{}, map[types.UID]bool{}
	for _, pod := range forecast.Moved {
		if pod.Ready {
			goingReady[pod.Owner.UID]++
		}
		covered[pod.Owner.UID] = covered[pod.Owner.UID] || forecast.Covered[pod.UID]
	}
	groups := map[string][]string{}
	for _, pod := range forecast.Moved {
		if pod.Unmanaged() {
			continue
		}
		owner := pod.Owner
		if pod.Ready && owner.Kind != "Job" && !covered[owner.UID] && cluster.Ready(owner.UID) <= goingReady[owner.UID] {
			text := fmt.Sprintf("%s %s would have no ready replica for a while", owner.Kind, owner.Name)
			groups[text] = append(groups[text], pod.String())
		}
		obstacle, err := cluster.Place(ctx, pod)
		if err != nil {
			return nil, err
		}
		if obstacle != "" {
			groups[obstacle] = append(groups[obstacle], pod.String())
		}
	}
	return report.Group(groups), nil
}
