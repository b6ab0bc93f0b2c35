package console

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/sluice/sluice/internal/base/spec"
	"github.com/sluice/sluice/internal/base/words"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// pause is for the cluster in the path or, with none, for all that the token covers.
func (c *console) pause(ctx context.Context, v *visit) (*page, error) {
	_, err := c.fleet.PauseClusters(ctx, &sluicev1.PauseClustersRequest{
		Cluster: v.cluster.GetName(), AllClusters: v.cluster == nil, Reason: reasonOf(v),
	})
	return seeOther(clusterPath(v.cluster), "Paused. No new change starts; actions that have started go on."), err
}

// reasonOf cuts a reason to fit, because no pause should fail over its wording.
func reasonOf(v *visit) string {
	return spec.Clip(strings.Join(strings.Fields(v.form.Get("reason")), " "), spec.MaxPauseReasonBytes)
}

func (c *console) resume(ctx context.Context, v *visit) (*page, error) {
	response, err := c.fleet.ResumeClusters(ctx, &sluicev1.ResumeClustersRequest{Cluster: v.cluster.GetName(), AllClusters: v.cluster == nil})
	if len(response.GetEnded()) == 0 {
		return seeOther(clusterPath(v.cluster), "There was no pause to end."), err
	}
	return seeOther(clusterPath(v.cluster), "Resumed. Actions that were waiting can start."), err
}

func clusterPath(cluster *sluicev1.Cluster) string {
	if cluster == nil {
		return "/"
	}
	return "/clusters/" + cluster.GetName()
}

func (c *console) askStop(ctx context.Context, _ *visit) (*page, error) {
	unfinished, err := c.fleet.ListFleetActions(ctx, &sluicev1.ListFleetActionsRequest{States: actionFilters["unfinished"], PageSize: previewSize})
	return &page{template: "stop", Title: "Stop everything", Data: unfinished}, err
}

// stop pauses first, or a backend could start another action in place of each one that is canceled.
func (c *console) stop(ctx context.Context, v *visit) (*page, error) {
	// A visitor who closes the tab now still means it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
	defer cancel()
	if _, err := c.fleet.PauseClusters(ctx, &sluicev1.PauseClustersRequest{AllClusters: true, Reason: reasonOf(v)}); err != nil {
		return nil, status.Errorf(status.Code(err), "nothing was canceled, and the clusters may not be paused, so stop everything again: %s", status.Convert(err).Message())
	}
	response, err := c.fleet.CancelFleetActions(ctx, &sluicev1.CancelFleetActionsRequest{AllClusters: true})
	if err != nil {
		return nil, status.Errorf(status.Code(err), "the clusters are paused, but some actions may not have been canceled, so stop everything again: %s",
			status.Convert(err).Message())
	}
	return seeOther("/", fmt.Sprintf("Paused. Canceled %s that had not started, and asked %s to stop.",
		words.Counted(int(response.GetCanceled()), "action"), words.Counted(int(response.GetStopping()), "running action"))), nil
}
