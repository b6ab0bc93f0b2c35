package console

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/internal/base/spec"
	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// actionFilters has the values of the parameter "state".
var actionFilters = map[string][]sluicev1.State{
	"":           nil,
	"stuck":      nil,
	"unfinished": {sluicev1.State_STATE_PENDING, sluicev1.State_STATE_RUNNING},
	"succeeded":  {sluicev1.State_STATE_SUCCEEDED},
	"failed":     {sluicev1.State_STATE_FAILED},
	"skipped":    {sluicev1.State_STATE_SKIPPED},
	"canceled":   {sluicev1.State_STATE_CANCELED},
	"expired":    {sluicev1.State_STATE_EXPIRED},
}

func (c *console) showActions(ctx context.Context, v *visit) (*page, error) {
	f := fields{Values: v.form}
	request := &sluicev1.ListFleetActionsRequest{
		States: choice(&f, "state", actionFilters), Stuck: f.text("state") == "stuck",
		Cluster: f.text("cluster"), NodeName: f.text("node"), LabelSelector: f.text("selector"), ClusterSelector: f.text("cluster_selector"),
		IdPrefix: f.text("id"), PageSize: pageSize, PageToken: f.text("page"),
	}
	var response *sluicev1.ListFleetActionsResponse
	err := f.err
	if err == nil {
		response, err = c.fleet.ListFleetActions(ctx, request)
	}
	if err != nil && !correctable(err) {
		return nil, err
	}
	return &page{template: "actions", Title: "Actions", Section: "/actions", Data: response, Problem: err, refresh: refreshList}, nil
}

type actionData struct {
	*sluicev1.Action
	// WaitsIn is the cluster of an unfinished action, which may say why nothing happens.
	WaitsIn *sluicev1.Cluster
	// Later is the newest change to the node since an action that called it safe to power off.
	Later *sluicev1.Action
}

// Node names the one node that the action is about, if there is one.
func (d actionData) Node() string {
	if name := d.GetStatus().GetNodeName(); name != "" {
		return name
	}
	return d.GetSpec().GetNodeName()
}

// Drain has the options of the action's drain, if it has one.
func (d actionData) Drain() *sluicev1.DrainNode {
	s := d.GetSpec()
	for _, drain := range []*sluicev1.DrainNode{s.GetDrainNode(), s.GetDeleteNode().GetDrain(), s.GetDrainPool().GetDrain()} {
		if drain != nil {
			return drain
		}
	}
	return nil
}

// LeftCordoned reports whether the action has ended with a node that can be uncordoned.
func (d actionData) LeftCordoned() bool {
	status := d.GetStatus()
	deleted := d.GetSpec().GetDeleteNode() != nil && status.GetState() == sluicev1.State_STATE_SUCCEEDED
	return spec.Final(status.GetState()) && status.GetCordoned() && status.GetNodeUid() != "" && d.Node() != "" && !deleted && !spec.ReadOnly(d.GetSpec())
}

// Held reports whether a pause of its cluster can keep the action from starting.
func (d actionData) Held() bool {
	return d.GetStartTime() == nil && !spec.ReadOnly(d.GetSpec()) && d.GetSpec().GetUncordonNode() == nil
}

// Unattended reports whether the action needs an agent, and has none.
func (d actionData) Unattended() bool { return d.WaitsIn != nil && agentBadge(d.WaitsIn).Tone != good }

// Predicts reports whether the status says what would happen, and not what did.
func (d actionData) Predicts() bool {
	return d.GetSpec().GetDryRun() || d.GetSpec().GetPlanRemoval() != nil
}

// Stale reports whether a check that a node is safe to power off is too old to act on. The first release's agents give it no time.
func (d actionData) Stale(checked *timestamppb.Timestamp) bool {
	checked = cmp.Or(checked, d.GetFinishTime())
	return checked != nil && time.Since(checked.AsTime()) > time.Minute
}

func (d actionData) SpecJSON() string { return protojson.Format(d.GetSpec()) }

func (c *console) showAction(ctx context.Context, v *visit) (*page, error) {
	response, err := c.operator.GetAction(ctx, &sluicev1.GetActionRequest{Id: v.PathValue("action")})
	if err != nil {
		return nil, err
	}
	data, refresh := actionData{Action: response.GetAction()}, refreshEnded
	if !spec.Final(data.GetStatus().GetState()) {
		cluster, err := c.fleet.GetCluster(ctx, &sluicev1.GetClusterRequest{Name: data.GetCluster()})
		if err != nil {
			return nil, err
		}
		data.WaitsIn, refresh = cluster.GetCluster(), refreshRunning
	}
	if data.GetStatus().GetSafeToPowerOff() && data.Node() != "" {
		if data.Later, err = c.laterChange(ctx, data); err != nil {
			return nil, err
		}
	}
	return &page{template: "action", Title: kindOf(data.GetSpec()) + " " + targetOf(data.Action), Section: "/actions", Data: data, refresh: refresh}, nil
}

// laterChange exists because a result never changes: it still says "safe" when the node has been uncordoned.
func (c *console) laterChange(ctx context.Context, earlier actionData) (*sluicev1.Action, error) {
	response, err := c.fleet.ListFleetActions(ctx, &sluicev1.ListFleetActionsRequest{Cluster: earlier.GetCluster(), NodeName: earlier.Node(), PageSize: pageSize})
	for _, action := range response.GetActions() {
		if action.GetId() == earlier.GetId() {
			break
		}
		if !spec.ReadOnly(action.GetSpec()) {
			return action, nil
		}
	}
	return nil, err
}

func (c *console) cancelAction(ctx context.Context, v *visit) (*page, error) {
	response, err := c.operator.CancelAction(ctx, &sluicev1.CancelActionRequest{Id: v.PathValue("action")})
	notice := ""
	if !response.GetAction().GetCancelRequested() {
		notice = "The action had already ended, so there was nothing to cancel."
	}
	return seeOther(actionPath(response.GetAction()), notice), err
}

func actionPath(action *sluicev1.Action) string { return "/actions/" + action.GetId() }
